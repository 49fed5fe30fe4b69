#include "runtime/pipeline.h"

#include "runtime/compiler/compiler.h"
#include "runtime/compiler/disk_cache.h"
#include "runtime/compiler/refusal.h"
#include "runtime/error.h"
#include "runtime/handles.h"
#include "runtime/intern.h"
#include "runtime/quirks/quirks.h"

namespace torch_vk::runtime {
namespace {

// A mismatch means that a launcher's structure and its shader's have drifted apart.
std::vector<uint32_t> compile_checked(const std::string& name, const std::string& source, size_t argument_bytes,
                                      const Capabilities& capabilities) {
  Shader shader = compile(name, source, capabilities);
  const auto words = [](size_t bytes) { return (bytes + 7) / 8; };
  if (words(shader.push_constant_bytes) != words(sizeof(LaunchHeader) + argument_bytes)) {
    throw Error("Kernel " + name + " declares " + std::to_string(shader.push_constant_bytes - sizeof(LaunchHeader)) +
                " bytes of arguments, but its launcher passes " + std::to_string(argument_bytes));
  }
  return std::move(shader.spirv);
}

vk::raii::Pipeline create_pipeline(const Device& device, const std::string& name, const std::vector<uint32_t>& spirv,
                                   uint32_t subgroup_size, const PipelineQuirks& quirks,
                                   const vk::raii::PipelineCache& cache) {
  // A driver may crash on too much, and the validation layer does not know the limit that TORCH_VK_DISABLE sets.
  const size_t shared = shared_memory_bytes(spirv), limit = device.capabilities().shared_memory_bytes;
  if (shared > limit) {
    throw Error("Kernel " + name + " needs " + std::to_string(shared) + " bytes of shared memory, but " +
                device.adapter().name + " has " + std::to_string(limit));
  }
  const Device::Handles& handles = device.handles();
  const vk::raii::ShaderModule module(handles.device,
                                      {.codeSize = spirv.size() * sizeof(uint32_t), .pCode = spirv.data()});
  vk::PipelineShaderStageCreateInfo stage{.stage = vk::ShaderStageFlagBits::eCompute,
                                          .module = *module,
                                          .pName = "main",
                                          .pSpecializationInfo = quirks.specialization()};
  const vk::PipelineShaderStageRequiredSubgroupSizeCreateInfoEXT fixed{.requiredSubgroupSize = subgroup_size};
  if (subgroup_size != 0) {
    if (device.capabilities().pins_subgroups) stage.pNext = &fixed;
    stage.flags = vk::PipelineShaderStageCreateFlagBits::eRequireFullSubgroupsEXT;
  }
  return {handles.device, cache, vk::ComputePipelineCreateInfo{.stage = stage, .layout = *handles.layout}};
}

void set_debug_name(const vk::raii::Device& device, const vk::raii::Pipeline& pipeline, const std::string& name) {
  device.setDebugUtilsObjectNameEXT({.objectType = vk::ObjectType::ePipeline,
                                     .objectHandle = reinterpret_cast<uint64_t>(static_cast<VkPipeline>(*pipeline)),
                                     .pObjectName = name.c_str()});
}

}  // namespace

Pipeline::Pipeline(Device& device, std::string_view name, const std::string& source, uint32_t subgroup_size,
                   size_t argument_bytes)
    : name_(intern(name)) {
  static DiskCache disk(DiskCache::default_folder());
  const Adapter& adapter = device.adapter();
  const vk::raii::Device& logical = device.handles().device;
  const PipelineQuirks quirks(device.handles(), name_);
  const std::string text = quirks.rewrite_source(source);
  const std::string key = adapter.name + "\n" + adapter.driver + "\n" + compiler_version() + "\n" +
                          std::to_string(argument_bytes) + "\n" + text;
  const auto build = [&](std::optional<CachedKernel> stored) {
    const bool hit = stored.has_value();
    CachedKernel kernel = hit ? std::move(*stored)
                              : CachedKernel{compile_checked(name_, text, argument_bytes, device.capabilities()), {}};
    if (!hit) quirks.rewrite_spirv(kernel.spirv);
    const vk::raii::PipelineCache cache(
        logical, {.initialDataSize = kernel.pipeline_cache.size(), .pInitialData = kernel.pipeline_cache.data()});
    handle_ =
        std::make_unique<Handle>(Handle{create_pipeline(device, name_, kernel.spirv, subgroup_size, quirks, cache)});
    if (adapter.handle->debug_names) set_debug_name(logical, handle_->pipeline, name_);
    if (hit) return;
    kernel.pipeline_cache = cache.getData();
    disk.store(key, kernel);
  };
  const auto build_anew = [&] {
    try {
      build(std::nullopt);
    } catch (const vk::SystemError& error) {
      // Mesa has reported a failure of its compiler as a shortage of the host's memory.
      if (error.code() == vk::Result::eErrorDeviceLost || error.code() == vk::Result::eErrorOutOfDeviceMemory) throw;
      throw KernelRefused("The Vulkan driver could not build the kernel " + name_ + " (" + error.what() + ").");
    }
  };
  device.handles().health.repeatable([&] {
    try {
      build(disk.load(key));
    } catch (const vk::DeviceLostError&) {
      throw;
    } catch (const vk::SystemError&) {
      // The driver may object to what it once stored, or need memory that the allocator has cached.
      device.memory().release_cache();
      build_anew();
    }
  });
}

Pipeline::~Pipeline() = default;

}  // namespace torch_vk::runtime
