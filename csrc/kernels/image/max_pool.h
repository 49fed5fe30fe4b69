// The maximum of each window over the last two or three dimensions, and its gradient.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/image/pool_window.h"

namespace torch_vk::kernels {

// Before the pooled dimensions come the channels, and before those perhaps a batch. `indices` may be undefined.
// As on the CPU, the first of equal values wins, and the last NaN.
void max_pool(const at::Tensor& output, const at::Tensor& indices, const at::Tensor& input,
              c10::ArrayRef<PoolWindow> windows);

void max_pool_backward(const at::Tensor& grad_input, const at::Tensor& grad_output, const at::Tensor& indices,
                       c10::ArrayRef<PoolWindow> windows);

}  // namespace torch_vk::kernels
