// Conversions to and from the 8-bit floats. Other kernels only move them, as bytes.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Like `copy` within a device, where the dtypes differ and one or both are 8-bit floats. Rounds to nearest even.
void convert_float8(const at::Tensor& target, const at::Tensor& source);

}  // namespace torch_vk::kernels
