// The Vulkan objects behind the runtime's public classes.
#pragma once

#include <deque>
#include <mutex>

#include "runtime/device.h"
#include "runtime/instance.h"
#include "runtime/pipeline.h"
#include "runtime/vulkan.h"

namespace torch_vk::runtime {

struct Adapter::Handle {
  vk::raii::PhysicalDevice device;
  bool debug_names;    // Whether the instance has VK_EXT_debug_utils.
  uint32_t main_heap;  // The largest heap of the device's own memory.
};

struct Queue {
  explicit Queue(vk::raii::Queue handle) : handle(std::move(handle)) {}

  vk::raii::Queue handle;
  std::mutex mutex;  // Streams share a queue when there are more of them than queues.
};

struct Device::Handles {
  explicit Handles(const Adapter& adapter);

  const vk::raii::PhysicalDevice& physical;
  uint32_t queue_family;
  uint32_t timestamp_bits;  // Zero where the queues have no clock.
  double nanoseconds_per_tick;
  vk::raii::Device device;
  std::deque<Queue> queues;
  vk::raii::PipelineLayout layout;  // Of every pipeline: push constants and nothing else.
};

// Timestamp queries, each used once.
struct QueryPage {
  static constexpr uint32_t kSize = 256;

  explicit QueryPage(const Device::Handles& handles);

  const Device::Handles& handles;
  vk::raii::QueryPool pool;
  uint32_t used = 0;
};

struct Pipeline::Handle {
  vk::raii::Pipeline pipeline;
};

}  // namespace torch_vk::runtime
