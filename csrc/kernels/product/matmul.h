// Batched matrix products, for any strides and dtype.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// A tensor seen as a batch of matrices. Cheaper than a view, which matters for small products.
struct Matrices {
  // Dimensions that the tensor lacks, from the left, have size one, and those of size one broadcast.
  explicit Matrices(const at::Tensor& tensor);

  Matrices transposed() const;
  Matrices conjugated() const;
  // Has three dimensions. A batch that repeats one matrix has size one.
  at::Tensor view() const;

  const at::Tensor* tensor;
  int64_t batches, rows, columns;
  int64_t batch_stride, row_stride, column_stride;
  bool conjugate;
};

// What is added to the product, as in `addmm`.
struct Addend {
  Matrices matrices;
  c10::Scalar alpha = 1;
  c10::Scalar beta = 1;
};

// out = a @ b, or alpha * a @ b + beta * addend. `out` and the addend have the dtype of `a` and `b`, or the
// one that those are summed in. As in BLAS, a term whose factor is zero is not read.
void matmul(Matrices out, Matrices a, Matrices b, std::optional<Addend> addend = std::nullopt);

// The same, but never at a lowered precision. `out` may share storage with `a` and `b`, but no element.
void exact_matmul(Matrices out, Matrices a, Matrices b, std::optional<Addend> addend = std::nullopt);

}  // namespace torch_vk::kernels
