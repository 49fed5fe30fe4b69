// Reverses dimensions of a tensor.
#pragma once

#include <ATen/TensorIterator.h>

namespace torch_vk::kernels {

// Copies the iterator's first input to its output, which has negative strides along the dimensions to reverse.
void flip(at::TensorIteratorBase& iter);

}  // namespace torch_vk::kernels
