// The eigenvalues of real tridiagonal matrices and the singular values of bidiagonal ones, by dividing and conquering.
// The work is fixed by the order, so the host waits for nothing, and there is no iteration that could fail.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Each matrix is `left` diag(values) `right`^T. The values come in no particular order.
struct Spectrum {
  at::Tensor values, left, right;
};

// Both take a row for each matrix: its diagonal, which is not empty, and what lies beside or above that.

// `left` is `right`.
Spectrum tridiagonal_spectrum(const at::Tensor& diagonal, const at::Tensor& beside);

// `left` is undefined unless it is wanted.
Spectrum bidiagonal_spectrum(const at::Tensor& diagonal, const at::Tensor& above, bool wants_left);

}  // namespace torch_vk::kernels
