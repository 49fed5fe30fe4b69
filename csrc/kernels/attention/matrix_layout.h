// Finds out which thread holds which element of a cooperative matrix. Vulkan leaves that to the driver, and a
// softmax can stay in registers only if it knows.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <vector>

#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

// In the terms of attention/matrix_shares.glsl.
struct MatrixLayout {
  bool flipped;
  int height, width, inner;
  // How many registers hold a thread's share of each kind of matrix.
  int sum_registers, held_registers;
  bool converts_in_registers;
  std::vector<Define> defines;
};

// Empty if the device has no matrices of `dtype`, or if the bits of a lane and of an element's number do not each stand
// for one bit of the position. The first call for a device and dtype runs a kernel, and waits for it.
const std::optional<MatrixLayout>& matrix_layout(c10::Device device, c10::ScalarType dtype);

}  // namespace torch_vk::kernels
