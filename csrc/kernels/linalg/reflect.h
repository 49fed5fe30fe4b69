// Householder reflections: finding those that condense a matrix, and applying them. All matrices come in batches, with
// three dimensions and any strides. Columns are best contiguous.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Q, the product of I - tau v v^H over the columns, as LAPACK stores it.
struct Reflections {
  at::Tensor vectors;  // Each v lies below the diagonal, and counts as one on it.
  at::Tensor factors;  // One row of tau.
};

// x = Q x, or Q^H x.
void reflect(const Reflections& q, const at::Tensor& x, bool adjoint);

// a = Q R, where R replaces the upper triangle and the vectors the rest.
Reflections factor_qr(const at::Tensor& a);

// These two destroy `a`. The numbers that they leave beside the diagonal are real, and stand on the vectors' diagonal.

// A Hermitian matrix is Q T Q^H, where Q leaves the first row alone. The diagonal of `a` becomes T's.
Reflections tridiagonalize(const at::Tensor& a);

// A matrix with no fewer rows than columns is `left` B `right`^T, where `right` leaves the first row alone. B's
// diagonal stands on that of `left`, and what lies above it on that of `right`.
struct Bidiagonal {
  Reflections left, right;
};
Bidiagonal bidiagonalize(const at::Tensor& a);

}  // namespace torch_vk::kernels
