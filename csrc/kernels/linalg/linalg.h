// Factorizations and triangular solves. Each works in place on a batch of matrices, with three dimensions and any
// strides. It halves its problem until a group can finish it, so that nearly all the arithmetic is in matrix products.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Leaves L in the lower triangle, which is all that it reads, and anything in the upper one. `info` is dense, and gets
// the order of the first leading minor that is not positive, or zero.
void cholesky(const at::Tensor& a, const at::Tensor& info);

// Leaves L below the diagonal and U from there up. As in LAPACK, row i was swapped with row `pivots[i] - 1`, and `info`
// gets the position of the first zero pivot, from one. Both are dense. Columns are best contiguous.
void lu(const at::Tensor& a, const at::Tensor& pivots, const at::Tensor& info, bool pivoting);

// For each of `rows` rows, where it was before the swaps of `pivots`, or with `inverse` where they take it. The last
// dimension of `pivots` lists the swaps. An error names `name`, a string literal.
at::Tensor pivot_permutation(const char* name, const at::Tensor& pivots, int64_t rows, bool inverse);

struct Triangle {
  bool upper = false;
  bool unit = false;  // The diagonal counts as ones.
};

// b = inverse(a) @ b. Reads only that triangle of `a`, which may be lazily conjugated.
void solve_triangular(const at::Tensor& a, const at::Tensor& b, Triangle triangle);

}  // namespace torch_vk::kernels
