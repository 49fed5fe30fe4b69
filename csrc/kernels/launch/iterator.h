// What a launcher needs to know of a TensorIterator's operands.
#pragma once

#include <ATen/TensorIterator.h>

namespace torch_vk::kernels {

// From the operand's first element to the end of its last, gaps included. The iterator must not be empty.
inline size_t extent_bytes(const at::TensorIteratorBase& iter, int operand) {
  int64_t last = 0;
  for (int dim = 0; dim < iter.ndim(); ++dim) last += (iter.shape()[dim] - 1) * iter.strides(operand)[dim];
  return last + iter.element_size(operand);
}

}  // namespace torch_vk::kernels
