// The Vulkan objects behind the runtime's public classes.
#pragma once

#include <deque>
#include <mutex>

#include "runtime/device.h"
#include "runtime/health.h"
#include "runtime/instance.h"
#include "runtime/pipeline.h"
#include "runtime/quirks/clock_keeper.h"
#include "runtime/quirks/loop_guard.h"
#include "runtime/stream.h"
#include "runtime/vulkan.h"

namespace torch_vk::runtime {

struct Adapter::Handle {
  vk::raii::PhysicalDevice device;
  bool debug_names;  // Whether the instance has VK_EXT_debug_utils.
};

struct Queue {
  Queue(const vk::raii::Device& device, uint32_t family, uint32_t index, bool computes)
      : handle(device, family, index), family(family), computes(computes) {}

  vk::raii::Queue handle;
  uint32_t family;
  bool computes;     // Otherwise it only copies.
  std::mutex mutex;  // Streams share a queue when there are more of them than queues.
};

struct Device::Handles {
  explicit Handles(const Adapter& adapter);

  const vk::raii::PhysicalDevice& physical;
  std::vector<uint32_t> queue_families;  // The one that computes, then the one that only copies, if there is one.
  uint32_t timestamp_bits;               // Zero where the queues have no clock.
  double nanoseconds_per_tick;
  bool reports_budget;
  std::vector<uint32_t> tensor_heaps;  // Best first.
  vk::raii::Device device;
  mutable Health health;
  std::deque<Queue> queues;
  std::deque<Queue> copy_queues;
  std::deque<Queue> other_queues;
  Queue* binding_queue = nullptr;  // One of those, which binds memory to sparse buffers. Null without sparse binding.
  // Large transfers run on these, beside the kernels.
  std::unique_ptr<Stream> upload_stream;
  std::unique_ptr<Stream> download_stream;
  std::unique_ptr<LoopGuard> loop_guard;  // Null on most drivers.
  vk::raii::PipelineLayout layout;        // Of every pipeline: push constants and nothing else.
  std::unique_ptr<Pipeline> short_copy;   // Null where memory is unified, and the host makes most copies itself.
  ClockKeeper* clock_keeper = nullptr;
  bool frees_only_when_idle = false;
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
