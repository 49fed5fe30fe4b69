// Work that the library does on a device for itself.
#pragma once

#include <ATen/record_function.h>

#include <future>

#include "backend/device.h"
#include "backend/stream.h"
#include "runtime/counters.h"

namespace torch_vk::kernels::tuning {

// Waits for a thread that does `work` unobserved, so no mode, capture, generator or statistic of the caller's notices.
auto aside(c10::DeviceIndex device, auto work) {
  const auto unobserved = [&] {
    runtime::unobserved = true;
    const at::DisableRecordFunctionGuard unrecorded;
    set_current_device(device);
    // A capture takes only its own thread's work, and this stream has no queue of work to wait behind.
    set_current_stream(capture_stream(device));
    return work();
  };
  return std::async(std::launch::async, unobserved).get();
}

}  // namespace torch_vk::kernels::tuning
