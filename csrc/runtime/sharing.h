// Device memory that several processes can open, through a file descriptor.
#pragma once

#include <string>

#include "runtime/device.h"

namespace torch_vk::runtime {

struct SharedHandle {
  int descriptor;
  uint32_t memory_type;
};

// The memory owns the handle's descriptor.
struct SharedMemory {
  std::unique_ptr<Memory> memory;
  SharedHandle handle;
};

// New memory, or with `existing` that of another process, which must be of this size. Throws OutOfMemory.
SharedMemory open_shared_memory(Device& device, size_t size, const SharedHandle* existing);

// Two processes can share memory if this is the same for their devices.
std::string sharing_identity(const Device& device);

}  // namespace torch_vk::runtime
