// Stands in for the GPU, which under a shim runs nothing. Work ends as it is submitted, and the host reads 64-bit ones
// from every tensor. Those are fit to be counts, so operators whose sizes depend on values go on to their last kernel.
#pragma once

#include <cstring>
#include <map>
#include <string>

#include "driver.h"
#include "recording.h"

namespace pretending {

struct MappedBuffer {
  VkDeviceAddress address;
  VkDeviceSize size;
  char* data;
};

inline std::map<VkSemaphore, uint64_t> counters;
inline std::map<VkDeviceMemory, char*> unbound;
inline std::map<VkBuffer, MappedBuffer> mapped;
// By a kernel's name, what the host reads after it instead of ones.
inline std::map<std::string, std::string> answers;
inline std::string last_kernel;
inline bool copies = false;  // Whether the bound pipeline is the one that makes short copies.

inline void deliver(char* target, size_t size) {
  const auto answer = answers.find(last_kernel);
  for (size_t i = 0; i < size; ++i) {
    target[i] = answer != answers.end() && i < answer->second.size() ? answer->second[i] : char{i % 8 == 0};
  }
}

inline VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* info, VkFence fence) {
  const std::scoped_lock lock(mutex);
  if (count != 0 && info->signalSemaphoreCount != 0) {
    const auto* timeline = static_cast<const VkTimelineSemaphoreSubmitInfo*>(info->pNext);
    counters[info->pSignalSemaphores[0]] = timeline->pSignalSemaphoreValues[0];
  }
  return REAL(vkQueueSubmit)(queue, count, info, fence);
}

inline VkResult get_counter(VkDevice /*device*/, VkSemaphore semaphore, uint64_t* value) {
  const std::scoped_lock lock(mutex);
  *value = counters[semaphore];
  return VK_SUCCESS;
}

// torch-vk maps memory whole, before it binds a buffer to it.
inline VkResult map_memory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset, VkDeviceSize size,
                           VkMemoryMapFlags flags, void** data) {
  const std::scoped_lock lock(mutex);
  const VkResult result = REAL(vkMapMemory)(device, memory, offset, size, flags, data);
  unbound[memory] = static_cast<char*>(*data);
  return result;
}

inline VkResult bind_memory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory, VkDeviceSize offset) {
  const std::scoped_lock lock(mutex);
  const VkResult result = REAL(vkBindBufferMemory)(device, buffer, memory, offset);
  if (const auto mapping = unbound.extract(memory)) {
    const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, .buffer = buffer};
    VkMemoryRequirements requirements{};
    REAL(vkGetBufferMemoryRequirements)(device, buffer, &requirements);
    mapped[buffer] = {
        .address = REAL(vkGetBufferDeviceAddress)(device, &info), .size = requirements.size, .data = mapping.mapped()};
  }
  return result;
}

inline void destroy_buffer(VkDevice device, VkBuffer buffer, const VkAllocationCallbacks* allocator) {
  const std::scoped_lock lock(mutex);
  mapped.erase(buffer);
  REAL(vkDestroyBuffer)(device, buffer, allocator);
}

inline void bind_pipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline) {
  const std::string name = recording::note_use(pipeline);
  const std::scoped_lock lock(mutex);
  copies = name == "short_copy";
  if (!copies) last_kernel = name;
  REAL(vkCmdBindPipeline)(commands, point, pipeline);
}

inline void copy_buffer(VkCommandBuffer /*commands*/, VkBuffer /*source*/, VkBuffer target, uint32_t /*count*/,
                        const VkBufferCopy* region) {
  const std::scoped_lock lock(mutex);
  if (mapped.contains(target)) deliver(mapped[target].data + region->dstOffset, region->size);
}

inline void push_constants(VkCommandBuffer /*commands*/, VkPipelineLayout /*layout*/, VkShaderStageFlags /*stages*/,
                           uint32_t /*offset*/, uint32_t /*size*/, const void* values) {
  const std::scoped_lock lock(mutex);
  if (!copies) return;
  struct {  // Mirrors csrc/runtime/short_copy.cpp.
    uint32_t header[4];
    VkDeviceAddress target, source, bytes;
  } copy{};
  std::memcpy(&copy, values, sizeof(copy));
  for (const auto& [handle, buffer] : mapped) {
    if (copy.target - buffer.address < buffer.size) deliver(buffer.data + (copy.target - buffer.address), copy.bytes);
  }
}

}  // namespace pretending
