// Applies a sparse matrix along each of a few axes: interpolation, average pooling and padding, and their gradients.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/image/axis_map.h"

namespace torch_vk::kernels {

using AxisMaps = c10::SmallVector<std::shared_ptr<const AxisMap>, 3>;

// `maps` belong to consecutive dimensions, from `first_dim` on; a null one leaves its dimension as it is.
// Maps that only pick take any dtype. Others take floating-point and complex ones, and uint8, which they round.
// Where every weight is one they also take bool and signed integers, which they sum exactly.
void resample(const at::Tensor& target, const at::Tensor& source, int64_t first_dim, const AxisMaps& maps);

}  // namespace torch_vk::kernels
