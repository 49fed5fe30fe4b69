// Memory from the driver, each allocation covered by one buffer.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/allocator.h"
#include "runtime/handles.h"

namespace torch_vk::runtime {

enum class MemoryKind : uint8_t {
  device,     // The device's own.
  unified,    // The device's own, and mapped.
  host,       // Quick for the host to read and write.
  arguments,  // Written once by the host, read by every group of a kernel.
};

// A place in a buffer, as transfer commands and the host name it.
struct BufferOffset {
  vk::Buffer buffer;
  vk::DeviceSize offset;
  std::byte* mapped;  // Null unless the host can reach it.
};

class Buffers {
 public:
  explicit Buffers(const Device::Handles& handles) : handles_(handles) {}

  // Returns null when the driver has no memory left.
  std::unique_ptr<Memory> allocate(size_t size, MemoryKind kind);
  BufferOffset locate(Address address);

 private:
  struct Buffer;

  std::unique_ptr<Memory> create(size_t size, MemoryKind kind);

  const Device::Handles& handles_;
  std::mutex mutex_;
  std::map<Address, const Buffer*> by_address_;
};

}  // namespace torch_vk::runtime
