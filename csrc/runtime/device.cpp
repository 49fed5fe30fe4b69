#include "runtime/device.h"

#include <algorithm>
#include <optional>

#include "runtime/adapter/features.h"
#include "runtime/buffer.h"
#include "runtime/error.h"
#include "runtime/handles.h"
#include "runtime/late_errors/kernel_errors.h"
#include "runtime/quirks/quirks.h"
#include "runtime/short_copy.h"
#include "runtime/stream.h"

namespace torch_vk::runtime {
namespace {

// More queues let more streams overlap, and each adds to the time that opening a device takes.
constexpr uint32_t kMaxQueues = 4;
constexpr uint32_t kMaxCopyQueues = 2;  // One for each direction.

// Prefers a family without graphics, whose work does not queue behind the desktop's.
uint32_t choose_compute_family(const vk::raii::PhysicalDevice& device) {
  const auto families = device.getQueueFamilyProperties();
  const auto best = std::ranges::max_element(families, {}, [](const vk::QueueFamilyProperties& family) {
    return std::pair<bool, bool>(family.queueFlags & vk::QueueFlagBits::eCompute,
                                 !(family.queueFlags & vk::QueueFlagBits::eGraphics));
  });
  return static_cast<uint32_t>(best - families.begin());
}

// NVIDIA runs a copy beside kernels only on a queue that can do nothing else.
std::vector<uint32_t> choose_queue_families(const vk::raii::PhysicalDevice& device) {
  using Flag = vk::QueueFlagBits;
  const auto families = device.getQueueFamilyProperties();
  const auto copying = std::ranges::find_if(families, [](const vk::QueueFamilyProperties& family) {
    return (family.queueFlags & ~(Flag::eSparseBinding | Flag::eProtected)) == Flag::eTransfer;
  });
  if (copying == families.end()) return {choose_compute_family(device)};
  return {choose_compute_family(device), static_cast<uint32_t>(copying - families.begin())};
}

// Prefers the family that computes. Some versions of RADV bind sparse memory only on a family that does nothing else.
std::optional<uint32_t> choose_binding_family(const vk::raii::PhysicalDevice& device, uint32_t compute_family) {
  const auto families = device.getQueueFamilyProperties();
  const auto binds = [](const vk::QueueFamilyProperties& family) {
    return static_cast<bool>(family.queueFlags & vk::QueueFlagBits::eSparseBinding);
  };
  if (binds(families[compute_family])) return compute_family;
  const auto other = std::ranges::find_if(families, binds);
  if (other == families.end()) return std::nullopt;
  return static_cast<uint32_t>(other - families.begin());
}

Allocator::Source source(Buffers& buffers, MemoryKind kind) {
  return [&buffers, kind](size_t size) { return buffers.allocate(size, kind); };
}

[[noreturn]] void fail_to_open(const Adapter& adapter, const std::string& cause) {
  throw Error("The Vulkan driver could not open " + adapter.name + " (" + cause +
              "). Another program may hold all its memory.");
}

}  // namespace

Device::Handles::Handles(const Adapter& adapter)
    : physical(adapter.handle->device),
      queue_families(choose_queue_families(physical)),
      timestamp_bits(physical.getQueueFamilyProperties()[queue_families[0]].timestampValidBits),
      nanoseconds_per_tick(physical.getProperties().limits.timestampPeriod),
      reports_budget(has_extension(physical, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME)),
      tensor_heaps(choose_tensor_heaps(physical)),
      device(nullptr),
      layout(nullptr) {
  const std::vector<float> priorities(kMaxQueues, 1.0F);
  std::vector<vk::DeviceQueueCreateInfo> wanted;
  for (const uint32_t family : queue_families) {
    const uint32_t offered = physical.getQueueFamilyProperties()[family].queueCount;
    wanted.push_back({.queueFamilyIndex = family,
                      .queueCount = std::min(offered, wanted.empty() ? kMaxQueues : kMaxCopyQueues),
                      .pQueuePriorities = priorities.data()});
  }
  const auto binding_family =
      adapter.capabilities.sparse_binding ? choose_binding_family(physical, queue_families[0]) : std::nullopt;
  if (binding_family && std::ranges::count(queue_families, *binding_family) == 0) {
    wanted.push_back({.queueFamilyIndex = *binding_family, .queueCount = 1, .pQueuePriorities = priorities.data()});
  }
  device = create_device(physical, adapter.capabilities, wanted);
  for (const vk::DeviceQueueCreateInfo& family : wanted) {
    const bool computes = family.queueFamilyIndex == queue_families[0];
    const bool copies = !computes && family.queueFamilyIndex == queue_families.back();
    std::deque<Queue>& opened = computes ? queues : copies ? copy_queues : other_queues;
    for (uint32_t index = 0; index < family.queueCount; ++index) {
      opened.emplace_back(device, family.queueFamilyIndex, index, computes);
    }
    if (family.queueFamilyIndex == binding_family) binding_queue = &opened.back();
  }

  const vk::PushConstantRange range{.stageFlags = vk::ShaderStageFlagBits::eCompute,
                                    .size = adapter.capabilities.push_constant_bytes};
  layout = device.createPipelineLayout({.pushConstantRangeCount = 1, .pPushConstantRanges = &range});
}

Device::Device(const Adapter& adapter) try
    : adapter_(adapter),
      capabilities_(&adapter.capabilities),
      handles_(std::make_unique<Handles>(adapter)),
      buffers_(std::make_unique<Buffers>(*handles_, capabilities().largest_memory_block)),
      memory_(source(*buffers_, capabilities().unified_memory ? MemoryKind::unified : MemoryKind::device),
              capabilities().largest_allocation),
      host_memory_(source(*buffers_, MemoryKind::host), capabilities().largest_memory_block),
      argument_memory_(source(*buffers_, MemoryKind::arguments), capabilities().largest_memory_block),
      errors_(std::make_unique<KernelErrors>(*this)) {
  if (!capabilities().unified_memory) handles_->short_copy = ShortCopy::compile(*this);
  std::deque<Queue>& copying = handles_->copy_queues;
  // `handles_` outlives the allocators, so it gets none of their memory while this constructor can still throw.
  DeviceQuirks quirks(*this);
  auto upload_stream =
      std::make_unique<Stream>(*this, kStreams, copying.empty() ? handles_->queues.back() : copying.front());
  handles_->download_stream =
      std::make_unique<Stream>(*this, kStreams + 1, copying.empty() ? handles_->queues.back() : copying.back());
  handles_->upload_stream = std::move(upload_stream);
  handles_->loop_guard = std::move(quirks.loop_guard);
  handles_->clock_keeper = quirks.clock_keeper;
  handles_->frees_only_when_idle = quirks.frees_only_when_idle;
} catch (const vk::SystemError& error) {
  fail_to_open(adapter, error.what());
} catch (const DeviceLost&) {
  fail_to_open(adapter, "ErrorDeviceLost");  // No tensor is lost yet, and opening can be tried again.
}

Device::~Device() {
  handles_->device.getDispatcher()->vkDeviceWaitIdle(static_cast<VkDevice>(*handles_->device));
  for_each_stream([](Stream& stream) { delete &stream; });
  handles_->upload_stream.reset();
  handles_->download_stream.reset();
  handles_->loop_guard.reset();
}

void Device::revise(const std::function<void(Capabilities&)>& change) {
  const std::scoped_lock lock(revisions_mutex_);
  Capabilities revised = capabilities();
  change(revised);
  capabilities_.store(&revisions_.emplace_front(revised), std::memory_order_release);
}

Stream& Device::stream(size_t index) {
  std::atomic<Stream*>& slot = streams_.at(index);
  if (Stream* stream = slot.load(std::memory_order_acquire)) return *stream;
  const std::scoped_lock lock(streams_mutex_);
  if (slot.load() == nullptr) {
    // The default stream keeps its queue to itself where there are others.
    const size_t others = handles_->queues.size() - 1;
    slot = new Stream(*this, index, handles_->queues[index == 0 || others == 0 ? 0 : 1 + (index - 1) % others]);
  }
  return *slot.load();
}

size_t Device::free_memory() {
  const size_t budget = tensor_budget(*handles_);
  if (handles_->reports_budget) return budget;
  return budget - std::min<size_t>(budget, memory_.stats().reserved_bytes.current);
}

void Device::synchronize() {
  for_each_stream([](Stream& stream) { stream.submit(); });
  for_each_stream([](Stream& stream) { stream.synchronize(); });
}

}  // namespace torch_vk::runtime
