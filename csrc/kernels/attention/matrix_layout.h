// Finds out which thread holds which element of a cooperative matrix. Vulkan leaves that to the driver, and a
// softmax can stay in registers only if it knows.
#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <vector>

#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

struct MatrixLayout {
  int side;  // Of the square matrices.
  // Whether a thread holds the same elements of a left operand as of a sum.
  bool converts_in_registers;
  std::vector<Define> defines;  // See attention/cooperative.glsl.
};

// Empty if the device has no square matrices of `dtype`, or if a thread's share of a sum is not every crossing of
// some rows with some columns. The first call for a device and dtype runs a kernel, and waits for it.
const std::optional<MatrixLayout>& matrix_layout(c10::Device device, c10::ScalarType dtype);

}  // namespace torch_vk::kernels
