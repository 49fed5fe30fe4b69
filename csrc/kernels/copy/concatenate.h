// Joins tensors of any strides and dtypes, many in one dispatch.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Copies `sources` to consecutive slices of `target` along `dim`. Empty ones may have any shape.
void concatenate(const at::Tensor& target, const at::ITensorListRef& sources, int64_t dim);

}  // namespace torch_vk::kernels
