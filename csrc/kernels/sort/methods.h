// The two ways to sort. Neither takes an empty tensor, or results that share storage with the source.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Mirrors key.glsl.
struct Ordering {
  uint64_t sign_bit, infinity, flip;
};

// Quickest for short rows, few elements or the first few of a row. It takes all that `sort` does.
void merge_sort(const at::Tensor& source, int64_t dim, Ordering ordering, const at::Tensor& values,
                const at::Tensor& indices);

// Sorts whole rows along the last dimension of contiguous tensors. It needs subgroups, and rows that 32 bits can count.
void radix_sort(const at::Tensor& source, Ordering ordering, const at::Tensor& values, const at::Tensor& indices);

}  // namespace torch_vk::kernels
