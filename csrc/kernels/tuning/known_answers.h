// Runs the real kernels on small problems, and compares their results with the CPU's.
#pragma once

#include "kernels/tuning/guard.h"

namespace torch_vk::kernels::tuning {

// The work is done `aside`.
bool gives_known_answers(c10::DeviceIndex device, Check check, c10::ScalarType dtype);

}  // namespace torch_vk::kernels::tuning
