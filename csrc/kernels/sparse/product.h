// Products of dense matrices with a sparse one, and dense products sampled at a sparse one's entries.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// A matrix in compressed rows. Offsets out of order and columns out of range raise at the next synchronization.
struct SparseRows {
  at::Tensor offsets;  // Where each row's entries begin, and where the last one's end.
  at::Tensor columns;
  at::Tensor values;
};

// a @ b, in a new tensor. A long row is spread over many threads, and is still summed in a fixed order.
at::Tensor sparse_product(const SparseRows& a, const at::Tensor& b);

// For each entry, the dot product of that row of `a` and that row of `b`. Both index tensors are int64.
at::Tensor sampled_product(const at::Tensor& a, const at::Tensor& a_rows, const at::Tensor& b,
                           const at::Tensor& b_rows);

}  // namespace torch_vk::kernels
