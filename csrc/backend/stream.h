// Maps PyTorch's streams to the runtime's, and keeps each thread's current one.
#pragma once

#include <c10/core/Stream.h>

#include "runtime/stream.h"

namespace torch_vk {

c10::Stream default_stream(c10::DeviceIndex device);
c10::Stream current_stream(c10::DeviceIndex device);
void set_current_stream(c10::Stream stream);
// The next of the device's pool, in turn.
c10::Stream stream_from_pool(c10::DeviceIndex device);

runtime::Stream& runtime_stream(c10::Stream stream);
runtime::Stream& current_runtime_stream(c10::DeviceIndex device);

// Raises IndexError if a finished kernel met an index out of range. Call it after every wait.
void raise_kernel_errors(runtime::Stream& stream);
void synchronize(runtime::Stream& stream);
void synchronize_device(c10::DeviceIndex device);

}  // namespace torch_vk
