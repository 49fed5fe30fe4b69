#include "backend/allocator.h"

#include <ATen/core/CachingHostAllocator.h>
#include <c10/core/DeviceGuard.h>

#include "backend/device.h"
#include "backend/graph_outputs.h"
#include "backend/pointer.h"
#include "backend/stream.h"
#include "backend/trace.h"
#include "runtime/graph.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk {
namespace {

using runtime::Block;

Block* allocate_block(runtime::Device& device, size_t size, runtime::Timeline* stream) {
  try {
    return device.memory().allocate(size, stream).release();
  } catch (const runtime::OutOfMemory& error) {
    TORCH_CHECK_WITH(OutOfMemoryError, false, "vk is out of memory. ", error.what(), " The driver has ",
                     device.free_memory() >> 20, " MiB free, of ", device.adapter().memory_bytes >> 20, " MiB.");
  }
}

c10::CachingAllocator::Stat to_stat(const runtime::Usage& usage) {
  return {.current = usage.current, .peak = usage.peak, .allocated = usage.added, .freed = usage.removed};
}

// For `torch.profiler.profile(profile_memory=True)`. A negative size is a free.
void report_to_profiler(runtime::Allocator& allocator, Address address, int64_t size) {
  for_each_open_device([&](runtime::Device& device) {
    if (&device.memory() != &allocator) return;
    const runtime::MemoryStats stats = allocator.stats();
    const c10::DeviceIndex index = index_of(device);
    c10::reportMemoryUsageToProfiler(pointer_to(address, index), size, stats.allocated_bytes.current,
                                     stats.reserved_bytes.current, c10::Device(kVk, index));
  });
}

// A DataPtr's context is its block.
void free_block(void* context) {
  // Another thread may have held the allocator's lock at the fork.
  if (in_bad_fork()) return;
  auto* block = static_cast<Block*>(context);
  runtime::Allocator& allocator = block->allocator();
  const Address address = block->address();
  const auto size = static_cast<int64_t>(block->size());
  runtime::FreeBlock()(block);
  if (is_tracing()) report_to_profiler(allocator, address, -size);
}

// Another owner of the block that holds this device memory, or null.
runtime::Allocation find_block(const void* pointer) {
  return open_device(device_index_of(pointer)).memory().share(address_of(pointer));
}

void free_pointer(void* pointer) {
  if (in_bad_fork()) return;
  Block* block = find_block(pointer).get();  // The storage still owns it.
  free_block(block);
}

struct DeviceAllocator final : c10::DeviceAllocator {
  c10::DataPtr allocate(size_t size) override {
    const c10::Device device(kVk, current_device());
    runtime::Stream& stream = current_runtime_stream(device.index());
    if (size == 0) return {nullptr, device};
    runtime::Timeline* owner = &stream;
    if (const auto graph = stream.capture()) owner = &graph->pool();
    Block* block = allocate_block(stream.device(), size, owner);
    stream.device().errors().note_allocation(*block);
    if (is_tracing()) report_to_profiler(block->allocator(), block->address(), static_cast<int64_t>(block->size()));
    return {pointer_to(block->address(), device.index()), block, free_block, device};
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    if (size > 0) current_runtime_stream(device_index_of(target)).copy(address_of(target), address_of(source), size);
  }

  void recordStream(const c10::DataPtr& data, c10::Stream stream) override {
    const auto record = [&](Block& block) { block.allocator().record_use(block, runtime_stream(stream)); };
    if (auto* block = data.cast_context<Block>(free_block)) return record(*block);
    record_output_stream(data, stream);
    if (const runtime::Allocation block = data ? find_block(data.get()) : nullptr) record(*block);
  }

  bool initialized() override {
    bool any = false;
    for_each_open_device([&](runtime::Device&) { any = true; });
    return any;
  }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for_each_open_device([](runtime::Device& device) { device.memory().release_cache(); });
  }

  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    const runtime::MemoryStats ours = open_device(device).memory().stats();
    constexpr auto kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.allocation[kAll] = stats.active[kAll] = to_stat(ours.blocks);
    stats.allocated_bytes[kAll] = stats.active_bytes[kAll] = to_stat(ours.allocated_bytes);
    stats.segment[kAll] = to_stat(ours.segments);
    stats.reserved_bytes[kAll] = to_stat(ours.reserved_bytes);
    stats.num_alloc_retries = ours.retries;
    stats.num_ooms = ours.failures;
    stats.num_device_alloc = ours.segments.added;
    stats.num_device_free = ours.segments.removed;
    return stats;
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    runtime::Device& opened = open_device(device);
    return {opened.free_memory(), opened.adapter().memory_bytes};
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    open_device(device).memory().reset_accumulated_stats();
  }
  void resetPeakStats(c10::DeviceIndex device) override { open_device(device).memory().reset_peak_stats(); }
};

// Pinned memory belongs to the device that was current when it was allocated.
struct PinnedAllocator final : at::HostAllocator {
  static runtime::Allocator& memory() { return open_device(current_device()).host_memory(); }

  c10::DataPtr allocate(size_t size) override {
    Block* block = raising_out_of_memory("pinned memory", [&] { return memory().allocate(size, nullptr).release(); });
    return {block->mapped(), block, free_block, c10::kCPU};
  }

  void copy_data(void* target, const void* source, size_t size) const override {
    default_copy_data(target, source, size);
  }

  bool record_event(void* pointer, void* /*context*/, c10::Stream stream) override {
    runtime::Stream& user = runtime_stream(stream);
    Block* block = user.device().host_memory().find_mapped(pointer);
    if (block != nullptr) block->allocator().record_use(*block, user);
    return block != nullptr;
  }

  void empty_cache() override {
    for_each_open_device([](runtime::Device& device) { device.host_memory().release_cache(); });
  }

  at::HostStats get_stats() override {
    const runtime::MemoryStats ours = memory().stats();
    at::HostStats stats;
    stats.active_requests = to_stat(ours.blocks);
    stats.active_bytes = to_stat(ours.allocated_bytes);
    stats.allocations = to_stat(ours.segments);
    stats.allocated_bytes = to_stat(ours.reserved_bytes);
    return stats;
  }

  void reset_accumulated_stats() override { memory().reset_accumulated_stats(); }
  void reset_peak_stats() override { memory().reset_peak_stats(); }
};

// Never destroyed: tensors may outlive this library's static objects.
DeviceAllocator* const device_instance = new DeviceAllocator;
PinnedAllocator* const pinned_instance = new PinnedAllocator;

REGISTER_ALLOCATOR(kVk, device_instance)
REGISTER_HOST_ALLOCATOR(kVk, pinned_instance)

}  // namespace

c10::DeviceAllocator& device_allocator() { return *device_instance; }

c10::Allocator& pinned_allocator() { return *pinned_instance; }

bool is_pinned(const void* pointer) {
  bool found = false;
  for_each_open_device([&](runtime::Device& device) { found |= device.host_memory().find_mapped(pointer) != nullptr; });
  return found;
}

bool make_data_simple(c10::StorageImpl& storage) {
  if (storage.data_ptr().get_deleter() == free_block) {
    void* pointer = storage.mutable_data();
    static_cast<void>(storage.mutable_data_ptr().release_context());
    storage.set_data_ptr_noswap({pointer, pointer, free_pointer, storage.device()});
  }
  return storage.data_ptr().get_deleter() == free_pointer;
}

void resize_storage(c10::StorageImpl& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr data = device_allocator().allocate(bytes);
  if (storage.data() != nullptr)
    device_allocator().copy_data(data.get(), storage.data(), std::min(bytes, storage.nbytes()));
  storage.set_data_ptr_noswap(std::move(data));
  storage.set_nbytes(bytes);
}

}  // namespace torch_vk
