// Makes and resizes "vk" tensors directly, without a trip through the dispatcher.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk {

// Uninitialized and dense, in the memory format of `options` if it has one.
at::Tensor empty(c10::IntArrayRef sizes, const at::TensorOptions& options);
at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides, const at::TensorOptions& options);

// A tensor of all the storage's bytes.
at::Tensor bytes_of(const c10::Storage& storage);

// Grows the storage if the tensor no longer fits it. Without `strides` the tensor becomes contiguous.
void resize(c10::TensorImpl& tensor, c10::IntArrayRef sizes, at::OptionalIntArrayRef strides);

}  // namespace torch_vk
