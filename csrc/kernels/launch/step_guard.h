// Keeps an optimizer's step from running while a kernel's error is pending, without making the host wait.
//
// The step's first launch is preceded by a kernel that looks for an error, after all earlier checks, and leaves its
// verdict on the device. Every kernel of the step reads that, so either all of them run or none does. What the step
// did on the host is undone when the error is raised; see torch_vk/_patches/optimizers.py.
#pragma once

#include <c10/core/Device.h>

#include "runtime/stream.h"

namespace torch_vk::kernels {

// Guards this thread's launches until the matching `end_step`, and returns the step's number, which grows. It is zero
// if no error can be pending, and nothing will be skipped. Raises an error that the host can already see.
int64_t begin_step();
// The device on which the step's verdict will be given, or -1 if the step launched nothing that needs one.
c10::DeviceIndex end_step();

// The word that is nonzero if a launch on `stream` is to be skipped, or null where it runs in any case.
const void* step_verdict(c10::Device device, runtime::Stream& stream);

}  // namespace torch_vk::kernels
