#include "runtime/buffer.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "runtime/adapter/physical_device.h"
#include "runtime/error.h"
#include "runtime/platform.h"
#include "runtime/quirks/moltenvk.h"
#include "runtime/quirks/quirks.h"

namespace torch_vk::runtime {
namespace {

// Smaller blocks fit what is left in several heaps better, and use up more of the 4,096 that a driver may allow.
constexpr size_t kSparseBlockBytes = size_t{256} << 20;

vk::raii::Buffer create_handle(const Device::Handles& handles, size_t size, vk::BufferCreateFlags flags,
                               const void* next) {
  const std::vector<uint32_t>& families = handles.queue_families;
  return {handles.device,
          {.pNext = next,
           .flags = flags,
           .size = size,
           .usage = kBufferUsage,
           .sharingMode = families.size() > 1 ? vk::SharingMode::eConcurrent : vk::SharingMode::eExclusive,
           .queueFamilyIndexCount = static_cast<uint32_t>(families.size()),
           .pQueueFamilyIndices = families.data()}};
}

// Waits until it is done, so that any queue may use the buffer at once.
void bind_sparse(Device::Handles& handles, vk::Buffer buffer, const std::vector<vk::SparseMemoryBind>& binds) {
  const vk::SparseBufferMemoryBindInfo info{
      .buffer = buffer, .bindCount = static_cast<uint32_t>(binds.size()), .pBinds = binds.data()};
  const vk::raii::Fence bound(handles.device, vk::FenceCreateInfo{});
  {
    const std::scoped_lock lock(handles.binding_queue->mutex);
    handles.binding_queue->handle.bindSparse(vk::BindSparseInfo{.bufferBindCount = 1, .pBufferBinds = &info}, *bound);
  }
  handles.health.vital(
      [&] { return handles.device.waitForFences(*bound, VK_TRUE, std::numeric_limits<uint64_t>::max()); });
}

}  // namespace

size_t largest_sparse_buffer(const vk::raii::PhysicalDevice& device) {
  const size_t addresses = std::min<size_t>(device.getProperties().limits.sparseAddressSpaceSize, size_t{1} << 48);
  if (!has_extension(device, VK_KHR_MAINTENANCE_4_EXTENSION_NAME) || understates_buffer_limit(device)) return addresses;
  return std::min<size_t>(addresses, properties_of<vk::PhysicalDeviceMaintenance4PropertiesKHR>(device).maxBufferSize);
}

struct Buffers::Buffer : Memory {
  Buffer(Buffers& owner, size_t bytes, vk::BufferCreateFlags flags, const void* next = nullptr)
      : owner(owner), block_bytes(bytes), handle(create_handle(owner.handles_, bytes, flags, next)) {
    size = bytes;
  }

  ~Buffer() override {
    {
      const std::scoped_lock lock(owner.mutex_);
      owner.by_address_.erase(address);
    }
    std::optional<IdleQueues> idle;
    if (owner.handles_.frees_only_when_idle && !blocks.empty()) idle.emplace(owner.handles_);
    handle.clear();
    blocks.clear();
    if (descriptor >= 0) close_descriptor(descriptor);
  }

  bool add_block(const vk::MemoryRequirements& requirements, MemoryKind kind) {
    return add_block(allocate_memory(owner.handles_, requirements, kind).memory, kind);
  }

  bool add_block(vk::raii::DeviceMemory block, MemoryKind kind) {
    if (!*block) return false;
    mappings.push_back(kind == MemoryKind::device ? nullptr
                                                  : static_cast<std::byte*>(block.mapMemory(0, VK_WHOLE_SIZE)));
    blocks.push_back(std::move(block));
    return true;
  }

  void bind_only_block() {
    handle.bindMemory(*blocks[0], 0);
    mapped = mappings[0];
  }

  Buffers& owner;
  size_t block_bytes;  // Of each block but the last.
  std::vector<vk::raii::DeviceMemory> blocks;
  std::vector<std::byte*> mappings;
  vk::raii::Buffer handle;
  int descriptor = -1;  // Of memory that is shared between processes.
};

std::unique_ptr<Memory> Buffers::allocate(size_t size, MemoryKind kind) {
  try {
    return handles_.health.repeatable([&] { return create(size, kind); });
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

std::unique_ptr<Buffers::Buffer> Buffers::create_whole(size_t size, MemoryKind kind) {
  auto buffer = std::make_unique<Buffer>(*this, size, vk::BufferCreateFlags{});
  if (!buffer->add_block(buffer->handle.getMemoryRequirements(), kind)) return nullptr;
  buffer->bind_only_block();
  return buffer;
}

std::unique_ptr<Buffers::Buffer> Buffers::create_sparse(size_t size, MemoryKind kind) {
  if (handles_.binding_queue == nullptr || !holds_tensors(kind) || size > tensor_budget(handles_)) return nullptr;
  auto buffer = std::make_unique<Buffer>(*this, size, vk::BufferCreateFlagBits::eSparseBinding);
  const vk::MemoryRequirements whole = buffer->handle.getMemoryRequirements();
  if (whole.size < size) return nullptr;  // The driver has cut the size to 32 bits.
  buffer->block_bytes = std::min(kSparseBlockBytes, largest_block_) / whole.alignment * whole.alignment;
  std::vector<vk::SparseMemoryBind> binds;
  for (size_t offset = 0; offset < whole.size; offset += buffer->block_bytes) {
    vk::MemoryRequirements block = whole;
    block.size = std::min<size_t>(buffer->block_bytes, whole.size - offset);
    if (!buffer->add_block(block, kind)) return nullptr;
    binds.push_back({.resourceOffset = offset, .size = block.size, .memory = *buffer->blocks.back()});
  }
  bind_sparse(handles_, *buffer->handle, binds);
  return buffer;
}

std::unique_ptr<Memory> Buffers::create(size_t size, MemoryKind kind) {
  std::unique_ptr<Buffer> buffer = size <= largest_block_ ? create_whole(size, kind) : nullptr;
  // What no heap can give in one block, several may give together.
  if (!buffer && size > std::min(kSparseBlockBytes, largest_block_)) buffer = create_sparse(size, kind);
  return buffer ? enter(std::move(buffer)) : nullptr;
}

SharedMemory Buffers::allocate_shared(size_t size, MemoryKind kind, const SharedHandle* existing) {
  try {
    return size <= largest_block_ ? handles_.health.repeatable([&] { return create_shared(size, kind, existing); })
                                  : SharedMemory{};
  } catch (const OutOfMemory&) {
    return {};
  }
}

SharedMemory Buffers::create_shared(size_t size, MemoryKind kind, const SharedHandle* existing) {
  const vk::ExternalMemoryBufferCreateInfo external{.handleTypes = kSharedHandleType};
  auto buffer = std::make_unique<Buffer>(*this, size, vk::BufferCreateFlags{}, &external);
  const vk::MemoryRequirements requirements = buffer->handle.getMemoryRequirements();
  // Some drivers share only memory that serves one buffer.
  const vk::MemoryDedicatedAllocateInfo dedicated{.buffer = *buffer->handle};
  TypedMemory block{nullptr};
  if (existing != nullptr) {
    // The driver takes over the descriptor that it is given.
    const vk::ImportMemoryFdInfoKHR source{
        .pNext = &dedicated, .handleType = kSharedHandleType, .fd = duplicate_descriptor(existing->descriptor)};
    block = allocate_of_type(handles_, requirements.size, existing->memory_type, &source);
    if (!*block.memory) close_descriptor(source.fd);
    buffer->descriptor = duplicate_descriptor(existing->descriptor);
  } else {
    const vk::ExportMemoryAllocateInfo exported{.pNext = &dedicated, .handleTypes = kSharedHandleType};
    block = allocate_memory(handles_, requirements, kind, &exported);
    if (*block.memory)
      buffer->descriptor = handles_.device.getMemoryFdKHR({.memory = *block.memory, .handleType = kSharedHandleType});
  }
  if (!buffer->add_block(std::move(block.memory), kind)) return {};
  buffer->bind_only_block();
  const SharedHandle handle{buffer->descriptor, block.type};
  return {enter(std::move(buffer)), handle};
}

std::unique_ptr<Memory> Buffers::enter(std::unique_ptr<Buffer> buffer) {
  buffer->address = handles_.device.getBufferAddress({.buffer = *buffer->handle});
  const std::scoped_lock lock(mutex_);
  by_address_[buffer->address] = buffer.get();
  return buffer;
}

BufferOffset Buffers::locate(Address address) {
  const std::scoped_lock lock(mutex_);
  auto found = by_address_.upper_bound(address);
  if (found != by_address_.begin()) {
    const Buffer& buffer = *(--found)->second;
    if (const size_t offset = address - buffer.address; offset < buffer.size) {
      const size_t within_block = offset % buffer.block_bytes;
      std::byte* const mapping = buffer.mappings[offset / buffer.block_bytes];
      return {.buffer = *buffer.handle,
              .offset = offset,
              .mapped = mapping != nullptr ? mapping + within_block : nullptr,
              .bytes_left = std::min(buffer.block_bytes - within_block, buffer.size - offset)};
    }
  }
  throw Error("torch-vk was handed an address that is not in this device's memory");
}

}  // namespace torch_vk::runtime
