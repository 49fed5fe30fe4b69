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
// Where a graph is captured unless the program names a stream. The pool never hands it out.
c10::Stream capture_stream(c10::DeviceIndex device);

runtime::Stream& runtime_stream(c10::Stream stream);
runtime::Stream& current_runtime_stream(c10::DeviceIndex device);

// Raises a finished kernel's error that concerns this thread, unless `stream` is capturing. Call it after every wait.
void raise_kernel_errors(runtime::Stream& stream);
void raise_kernel_errors(runtime::Device& device);
// Raises any error that the work so far leaves, whoever launched it. It waits only while one is possible.
void raise_pending_errors();
void synchronize(runtime::Stream& stream);
void synchronize_device(c10::DeviceIndex device);

}  // namespace torch_vk
