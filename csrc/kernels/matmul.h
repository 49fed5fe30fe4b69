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

// out = a @ b, or alpha * a @ b + beta * addend. All have one dtype. As in BLAS, a term whose factor is zero is not
// read.
void matmul(Matrices out, Matrices a, Matrices b, std::optional<Addend> addend = std::nullopt);

}  // namespace torch_vk::kernels
