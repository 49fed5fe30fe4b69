// Copies bytes between host memory and a device, in stream order.
#pragma once

#include <cstddef>

#include "runtime/stream.h"

namespace torch_vk::runtime {

// With `non_blocking` and pinned host memory, either call returns at once, and the host memory must
// be left alone until the stream gets there. Otherwise the host memory is free or filled on return.
void upload(Stream& stream, Address target, const void* source, size_t size, bool non_blocking);
void download(Stream& stream, void* target, Address source, size_t size, bool non_blocking);

}  // namespace torch_vk::runtime
