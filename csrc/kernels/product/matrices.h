// A tensor as a batch of matrices, and how the product's kernel is told about one. The other half is matrix.glsl.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/product/product.h"

namespace torch_vk::kernels {

// Cheaper than a view, which matters for small products.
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

struct MatrixArguments {
  MatrixArguments() = default;
  MatrixArguments(Address data, const Matrices& matrices)
      : data(data),
        batch_stride(matrices.batch_stride),
        row_stride(to_uint(matrices.row_stride)),
        column_stride(to_uint(matrices.column_stride)) {}

  Address data = 0;
  int64_t batch_stride = 0;
  uint32_t row_stride = 0, column_stride = 0;
};

// Whether an offset into one matrix may pass 32 bits.
bool is_large(const Matrices& matrices);

// Whether each row is contiguous, and starts at a multiple of `width` elements in memory.
bool has_aligned_rows(const Matrices& matrices, int64_t width);

// `operand` has the inner dimension as its columns.
ProductOperand classify(const Matrices& operand);

// The product of `a` and another operand, which the caller goes on to describe.
Product describe_product(const Matrices& out, const Matrices& a);

}  // namespace torch_vk::kernels
