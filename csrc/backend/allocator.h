// PyTorch's allocators for device memory and for pinned host memory.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StorageImpl.h>

#include "runtime/error.h"

namespace torch_vk {

c10::DeviceAllocator& device_allocator();
c10::Allocator& pinned_allocator();
bool is_pinned(const void* pointer);

// Calls the runtime, and raises its shortage of memory as `torch.OutOfMemoryError`.
template <class Call>
auto raising_out_of_memory(const char* what, Call call) {
  try {
    return call();
  } catch (const runtime::OutOfMemory& error) {
    TORCH_CHECK_WITH(OutOfMemoryError, false, "vk is out of ", what, ". ", error.what());
  }
}

// Makes a storage's data pointer its own context, as PyTorch's copy on write demands. Returns false if the memory is
// not simply the storage's own.
bool make_data_simple(c10::StorageImpl& storage);

// Grows or shrinks a device storage, keeping its contents.
void resize_storage(c10::StorageImpl& storage, size_t bytes);

}  // namespace torch_vk
