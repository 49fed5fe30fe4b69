// Copies between tensors of any devices, strides and dtypes, and fills them.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// At least one side is on "vk". Broadcasts `source`, and honours the lazy conjugate and negative bits of both.
// Where they overlap, it reads `source` first, or raises ATen's error.
void copy(const at::Tensor& target, const at::Tensor& source, bool non_blocking = false);

void fill(const at::Tensor& target, const c10::Scalar& value);

}  // namespace torch_vk::kernels
