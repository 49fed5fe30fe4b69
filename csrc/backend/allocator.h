// PyTorch's allocators for device memory and for pinned host memory.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StorageImpl.h>

namespace torch_vk {

c10::DeviceAllocator& device_allocator();
c10::Allocator& pinned_allocator();
bool is_pinned(const void* pointer);

// Grows or shrinks a device storage, keeping its contents.
void resize_storage(c10::StorageImpl& storage, size_t bytes);

}  // namespace torch_vk
