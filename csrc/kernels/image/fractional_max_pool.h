// The maximum of windows that lie at uneven steps, which a random number for each plane and axis decides.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Pools the last two or three dimensions. `samples` has a row of numbers in [0, 1) for each plane of `input`.
void fractional_max_pool(const at::Tensor& output, const at::Tensor& indices, const at::Tensor& input,
                         const at::Tensor& samples, c10::IntArrayRef window);

}  // namespace torch_vk::kernels
