// Stable sorting along one dimension, and with it the selection of the first few.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Writes the first `values.size(dim)` elements of the sorted order, and their int64 positions in `source`.
// NaN is the largest number, and the two zeros are equal. Any real dtype and any strides will do.
void sort(const at::Tensor& source, int64_t dim, bool descending, const at::Tensor& values, const at::Tensor& indices);

}  // namespace torch_vk::kernels
