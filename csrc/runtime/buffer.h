// Memory from the driver, each range of addresses covered by one buffer. A buffer that is too long for one block of
// memory is sparse: it lies in several.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/allocator.h"
#include "runtime/heaps.h"
#include "runtime/sharing.h"

namespace torch_vk::runtime {

constexpr vk::BufferUsageFlags kBufferUsage =
    vk::BufferUsageFlagBits::eStorageBuffer | vk::BufferUsageFlagBits::eShaderDeviceAddress |
    vk::BufferUsageFlagBits::eTransferSrc | vk::BufferUsageFlagBits::eTransferDst;
constexpr auto kSharedHandleType = vk::ExternalMemoryHandleTypeFlagBits::eOpaqueFd;

// For a device that has sparse binding.
size_t largest_sparse_buffer(const vk::raii::PhysicalDevice& device);

// A place in a buffer, as transfer commands and the host name it.
struct BufferOffset {
  vk::Buffer buffer;
  vk::DeviceSize offset;
  std::byte* mapped;  // Null unless the host can reach it.
  // From here to the end of the block of memory. The mapping ends there, and so must a copy: RADV counts one in 32
  // bits.
  size_t bytes_left;
};

class Buffers {
 public:
  Buffers(Device::Handles& handles, size_t largest_block) : handles_(handles), largest_block_(largest_block) {}

  // Returns null when the driver has no memory left. Only memory for tensors may exceed the largest block.
  std::unique_ptr<Memory> allocate(size_t size, MemoryKind kind);
  // The same, in one block that another process can open, or that is its `existing` one.
  SharedMemory allocate_shared(size_t size, MemoryKind kind, const SharedHandle* existing);
  BufferOffset locate(Address address);

 private:
  struct Buffer;

  std::unique_ptr<Buffer> create_whole(size_t size, MemoryKind kind);
  std::unique_ptr<Buffer> create_sparse(size_t size, MemoryKind kind);
  std::unique_ptr<Memory> create(size_t size, MemoryKind kind);
  SharedMemory create_shared(size_t size, MemoryKind kind, const SharedHandle* existing);
  std::unique_ptr<Memory> enter(std::unique_ptr<Buffer> buffer);

  Device::Handles& handles_;
  const size_t largest_block_;
  std::mutex mutex_;
  std::map<Address, const Buffer*> by_address_;
};

}  // namespace torch_vk::runtime
