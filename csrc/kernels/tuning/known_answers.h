// Runs the real kernels on small problems, and compares their results with the CPU's.
#pragma once

#include "kernels/tuning/guard.h"

namespace torch_vk::kernels::tuning {

// Waits for a thread that does the work unobserved, so no mode, capture, generator or statistic of the caller's
// notices.
bool gives_known_answers(c10::DeviceIndex device, Check check, c10::ScalarType dtype);

}  // namespace torch_vk::kernels::tuning
