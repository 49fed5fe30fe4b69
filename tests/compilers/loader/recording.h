// Records what the compiler makes of each pipeline. Pipeline N leaves N.spv, N.json, N.name and perhaps N.nir and N.s
// in the folder. Each use of it adds the line N to the file `used`, and so does a failure to compile it.
#pragma once

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "driver.h"

namespace recording {

struct Pipeline {
  std::string number;
  std::string name;
};

inline std::filesystem::path folder;
inline bool disassembles = false;
inline std::map<VkShaderModule, std::string> modules;
inline std::map<VkPipeline, Pipeline> pipelines;

inline void append(const std::string& file, const std::string& text) {
  std::ofstream(folder / file, std::ios::binary | std::ios::app) << text;
}

inline double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// As members of a JSON object, each after a comma.
inline std::string statistics(VkDevice device, VkPipeline pipeline) {
  const VkPipelineInfoKHR whole{.sType = VK_STRUCTURE_TYPE_PIPELINE_INFO_KHR, .pipeline = pipeline};
  VkPipelineExecutablePropertiesKHR properties{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_PROPERTIES_KHR};
  uint32_t count = 1;
  REAL(vkGetPipelineExecutablePropertiesKHR)(device, &whole, &count, &properties);
  std::string members = ", \"Subgroup size\": " + std::to_string(properties.subgroupSize);

  const VkPipelineExecutableInfoKHR info{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = pipeline};
  REAL(vkGetPipelineExecutableStatisticsKHR)(device, &info, &count, nullptr);
  std::vector<VkPipelineExecutableStatisticKHR> all(count, {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR});
  REAL(vkGetPipelineExecutableStatisticsKHR)(device, &info, &count, all.data());
  for (const auto& statistic : all) {
    if (statistic.format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR) continue;
    members.append(", \"").append(statistic.name).append("\": ").append(std::to_string(statistic.value.u64));
  }
  return members;
}

// The first is Mesa's optimized intermediate code, NIR, and the last is the machine's.
inline std::vector<std::string> representations(VkDevice device, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR info{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR, .pipeline = pipeline};
  const auto get = REAL(vkGetPipelineExecutableInternalRepresentationsKHR);
  uint32_t count = 8;
  std::vector<VkPipelineExecutableInternalRepresentationKHR> all(
      count, {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INTERNAL_REPRESENTATION_KHR});
  get(device, &info, &count, all.data());
  std::vector<std::string> texts(count);
  for (uint32_t i = 0; i < count; ++i) {
    texts[i].resize(all[i].dataSize);
    all[i].pData = texts[i].data();
  }
  get(device, &info, &count, all.data());
  for (std::string& text : texts) std::erase(text, '\0');
  return texts;
}

inline VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkDevice* made) {
  std::vector extensions(info->ppEnabledExtensionNames, info->ppEnabledExtensionNames + info->enabledExtensionCount);
  extensions.push_back(VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME);
  const VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR features{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pNext = const_cast<void*>(info->pNext),
      .pipelineExecutableInfo = VK_TRUE};
  VkDeviceCreateInfo extended = *info;
  extended.pNext = &features;
  extended.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  extended.ppEnabledExtensionNames = extensions.data();
  return REAL(vkCreateDevice)(physical, &extended, allocator, made);
}

inline VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo* info,
                              const VkAllocationCallbacks* allocator, VkShaderModule* made) {
  const std::scoped_lock lock(mutex);
  const VkResult result = REAL(vkCreateShaderModule)(device, info, allocator, made);
  modules[*made].assign(reinterpret_cast<const char*>(info->pCode), info->codeSize);
  return result;
}

// Listings take time, and a busy machine slows even a thread's own clock. So a slow compile is repeated without them.
inline double least_seconds(double seconds, VkDevice device, const VkComputePipelineCreateInfo* info) {
  for (int repeat = 0; repeat < 3 && seconds > 1.5; ++repeat) {
    VkPipeline pipeline = VK_NULL_HANDLE;
    const double start = thread_seconds();
    REAL(vkCreateComputePipelines)(device, VK_NULL_HANDLE, 1, info, nullptr, &pipeline);
    seconds = std::min(seconds, thread_seconds() - start);
    REAL(vkDestroyPipeline)(device, pipeline, nullptr);
  }
  return seconds;
}

// torch-vk makes one pipeline at a time.
inline VkResult create_pipeline(VkDevice device, VkPipelineCache /*cache*/, uint32_t /*count*/,
                                const VkComputePipelineCreateInfo* info, const VkAllocationCallbacks* allocator,
                                VkPipeline* made) {
  const std::scoped_lock lock(mutex);
  static int count = 0;
  const std::string number = std::to_string(++count);
  append(number + ".spv", modules.at(info->stage.module));

  VkComputePipelineCreateInfo capturing = *info;
  capturing.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  if (disassembles) capturing.flags |= VK_PIPELINE_CREATE_CAPTURE_INTERNAL_REPRESENTATIONS_BIT_KHR;
  const double start = thread_seconds();
  const VkResult result = REAL(vkCreateComputePipelines)(device, VK_NULL_HANDLE, 1, &capturing, allocator, made);
  std::string record = "\"Result\": " + std::to_string(result);
  record += ", \"Seconds\": " + std::to_string(least_seconds(thread_seconds() - start, device, info));

  if (result == VK_SUCCESS) {
    pipelines[*made] = {.number = number};
    record += statistics(device, *made);
    if (disassembles) {
      const std::vector<std::string> texts = representations(device, *made);
      append(number + ".nir", texts.front());
      append(number + ".s", texts.back());
    }
  } else {
    append("used", number + "\n");
  }
  append(number + ".json", "{" + record + "}");
  return result;
}

inline VkResult set_name(VkDevice /*device*/, const VkDebugUtilsObjectNameInfoEXT* info) {
  const std::scoped_lock lock(mutex);
  Pipeline& pipeline = pipelines.at(reinterpret_cast<VkPipeline>(info->objectHandle));
  pipeline.name = info->pObjectName;
  append(pipeline.number + ".name", pipeline.name);
  return VK_SUCCESS;
}

// Returns the pipeline's name.
inline std::string note_use(VkPipeline handle) {
  const std::scoped_lock lock(mutex);
  const Pipeline& pipeline = pipelines.at(handle);
  append("used", pipeline.number + "\n");
  return pipeline.name;
}

}  // namespace recording
