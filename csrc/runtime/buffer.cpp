#include "runtime/buffer.h"

#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

using Flag = vk::MemoryPropertyFlagBits;

// The properties to try for each kind, best first.
std::vector<vk::MemoryPropertyFlags> preferences(MemoryKind kind) {
  const auto mapped = Flag::eHostVisible | Flag::eHostCoherent;
  switch (kind) {
    case MemoryKind::device:
      return {Flag::eDeviceLocal};
    case MemoryKind::unified:
      return {mapped | Flag::eHostCached | Flag::eDeviceLocal};
    case MemoryKind::host:
      return {mapped | Flag::eHostCached, mapped};
    case MemoryKind::arguments:
      return {mapped | Flag::eDeviceLocal, mapped};
  }
  return {};
}

vk::raii::DeviceMemory allocate_memory(const Device::Handles& handles, const vk::MemoryRequirements& requirements,
                                       MemoryKind kind) {
  const auto memory = handles.physical.getMemoryProperties();
  const vk::MemoryAllocateFlagsInfo addressable{.flags = vk::MemoryAllocateFlagBits::eDeviceAddress};
  for (const vk::MemoryPropertyFlags wanted : preferences(kind)) {
    // Vulkan lists the plainer of two types first, so only the first match is tried.
    for (uint32_t index = 0; index < memory.memoryTypeCount; ++index) {
      const vk::MemoryType& type = memory.memoryTypes[index];
      if ((requirements.memoryTypeBits >> index & 1) == 0 || (type.propertyFlags & wanted) != wanted) continue;
      if (requirements.size > memory.memoryHeaps[type.heapIndex].size) continue;
      try {
        return {handles.device, {.pNext = &addressable, .allocationSize = requirements.size, .memoryTypeIndex = index}};
      } catch (const vk::OutOfDeviceMemoryError&) {
        break;
      } catch (const vk::OutOfHostMemoryError&) {
        break;
      }
    }
  }
  return nullptr;
}

}  // namespace

struct Buffers::Buffer : Memory {
  Buffer(Buffers& owner, vk::raii::DeviceMemory memory, vk::raii::Buffer handle)
      : owner(owner), memory(std::move(memory)), handle(std::move(handle)) {}

  ~Buffer() override {
    const std::scoped_lock lock(owner.mutex_);
    owner.by_address_.erase(address);
  }

  Buffers& owner;
  vk::raii::DeviceMemory memory;
  vk::raii::Buffer handle;
};

std::unique_ptr<Memory> Buffers::allocate(size_t size, MemoryKind kind) {
  try {
    return handles_.health.repeatable([&] { return create(size, kind); });
  } catch (const OutOfMemory&) {
    return nullptr;
  }
}

std::unique_ptr<Memory> Buffers::create(size_t size, MemoryKind kind) {
  using Use = vk::BufferUsageFlagBits;
  const std::vector<uint32_t>& families = handles_.queue_families;
  vk::raii::Buffer handle(
      handles_.device,
      {.size = size,
       .usage = Use::eStorageBuffer | Use::eShaderDeviceAddress | Use::eTransferSrc | Use::eTransferDst,
       .sharingMode = families.size() > 1 ? vk::SharingMode::eConcurrent : vk::SharingMode::eExclusive,
       .queueFamilyIndexCount = static_cast<uint32_t>(families.size()),
       .pQueueFamilyIndices = families.data()});
  vk::raii::DeviceMemory memory = allocate_memory(handles_, handle.getMemoryRequirements(), kind);
  if (!*memory) return nullptr;
  handle.bindMemory(*memory, 0);

  auto buffer = std::make_unique<Buffer>(*this, std::move(memory), std::move(handle));
  buffer->size = size;
  buffer->address = handles_.device.getBufferAddress({.buffer = *buffer->handle});
  if (kind != MemoryKind::device) buffer->mapped = static_cast<std::byte*>(buffer->memory.mapMemory(0, VK_WHOLE_SIZE));
  const std::scoped_lock lock(mutex_);
  by_address_[buffer->address] = buffer.get();
  return buffer;
}

BufferOffset Buffers::locate(Address address) {
  const std::scoped_lock lock(mutex_);
  auto found = by_address_.upper_bound(address);
  if (found != by_address_.begin()) {
    const Buffer& buffer = *(--found)->second;
    const vk::DeviceSize offset = address - buffer.address;
    if (offset < buffer.size) return {*buffer.handle, offset, buffer.mapped ? buffer.mapped + offset : nullptr};
  }
  throw Error("torch-vk was handed an address that is not in this device's memory");
}

}  // namespace torch_vk::runtime
