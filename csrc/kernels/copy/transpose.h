// Copies between tensors whose adjacent elements lie along different dimensions.
#pragma once

#include <ATen/TensorIterator.h>

namespace torch_vk::kernels {

// Copies the iterator's input to its output, converting the dtype, if that is a transposition large enough to
// fill tiles. Otherwise it does nothing, and returns false.
bool try_transpose(at::TensorIteratorBase& iter);

}  // namespace torch_vk::kernels
