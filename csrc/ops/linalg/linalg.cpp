// Cholesky's and the LU factorization, and what is solved with them. ATen's own operators check and broadcast, and
// reach us through the stubs that stand for LAPACK's routines.
#include "kernels/linalg/linalg.h"

#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_linalg_det_native.h>
#include <ATen/ops/_linalg_slogdet_native.h>
#include <ATen/ops/_linalg_solve_ex_native.h>
#include <ATen/ops/cholesky_inverse_native.h>
#include <ATen/ops/linalg_cholesky_ex_native.h>
#include <ATen/ops/linalg_inv_ex_native.h>
#include <ATen/ops/linalg_lu_factor_ex_native.h>
#include <ATen/ops/linalg_lu_native.h>
#include <ATen/ops/linalg_lu_solve_native.h>
#include <ATen/ops/lu_unpack_native.h>
#include <ATen/ops/triangular_solve_native.h>

#include "backend/compat.h"
#include "ops/support/matrices.h"
#include "ops/support/structured.h"

#if TORCH_VK_HAS_OLD_CHOLESKY
#include <ATen/ops/cholesky_native.h>
#endif

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::native::TransposeType;

// One of `a`'s matrices for each of `b`'s.
Tensor operand_for(const Tensor& b, const Tensor& a, TransposeType transpose = TransposeType::NoTranspose) {
  Tensor batch = broadcast_batch(a, batch_sizes(b));
  if (transpose == TransposeType::NoTranspose) return batch;
  return transpose == TransposeType::Transpose ? batch.mT() : batch.mH();
}

void cholesky(const Tensor& a, const Tensor& info, bool upper) {
  check_lapack_dtype("cholesky", a);
  // The transpose of U is the factor L of the transpose.
  update_batch(upper ? a.mT() : a, [&](const Tensor& batch) { kernels::cholesky(batch, info); });
}

void lu_factor(const Tensor& a, const Tensor& pivots, const Tensor& info, bool pivoting) {
  check_lapack_dtype("lu_factor", a);
  update_batch(a, [&](const Tensor& batch) { kernels::lu(batch, pivots, info, pivoting); });
}

void triangular_solve(const Tensor& a, const Tensor& b, bool left, bool upper, TransposeType transpose, bool unit) {
  check_lapack_dtype("triangular_solve", a, b);
  const Tensor triangle = operand_for(b, a, transpose);
  upper = upper != (transpose != TransposeType::NoTranspose);
  update_batch(b, [&](const Tensor& batch) {
    if (left) return kernels::solve_triangular(triangle, batch, {.upper = upper, .unit = unit});
    kernels::solve_triangular(triangle.mT(), batch.mT(), {.upper = !upper, .unit = unit});
  });
}

// ATen's own hands the stub tensors whose strides and lazy bits it expects to be ignored.
Tensor solve_triangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool unit) {
  check_same_device("linalg.solve_triangular", {&a, &b});
  at::native::checkInputsSolver(a, b, left, "linalg.solve_triangular");
  const std::vector<int64_t> sizes = std::get<0>(at::native::_linalg_broadcast_batch_dims(b, a));
  Tensor x = at::native::cloneBatchedColumnMajor(b.to(a.dtype()).expand(sizes));
  triangular_solve(a.resolve_neg(), x, left, upper, TransposeType::NoTranspose, unit);
  return x;
}

Tensor& solve_triangular_out(const Tensor& a, const Tensor& b, bool upper, bool left, bool unit, Tensor& out) {
  at::native::checkSameDevice("linalg.solve_triangular", out, b);
  at::native::checkLinalgCompatibleDtype("linalg.solve_triangular", out, a);
  const Tensor x = solve_triangular(a, b, upper, left, unit);
  at::native::resize_output(out, x.sizes());
  return out.copy_(x);
}

void lu_solve(const Tensor& lu, const Tensor& pivots, const Tensor& b, TransposeType transpose) {
  check_lapack_dtype("lu_solve", lu, b);
  const bool transposed = transpose != TransposeType::NoTranspose;
  const Tensor permutation = kernels::pivot_permutation("lu_solve", pivots, b.size(-2), /*inverse=*/transposed);
  // Transposed, as the columns of `b` are contiguous.
  const auto permuted = [&](const Tensor& x) {
    return x.mT().gather(-1, permutation.unsqueeze(-2).expand_as(x.mT())).mT();
  };
  const Tensor factors = operand_for(b, lu, transpose);
  const Tensor x = transposed ? b : permuted(b);
  update_batch(x, [&](const Tensor& batch) {
    kernels::solve_triangular(factors, batch, {.upper = false, .unit = !transposed});
    kernels::solve_triangular(factors, batch, {.upper = true, .unit = transposed});
  });
  b.copy_(transposed ? permuted(x) : x);
}

// The iterator's output holds the identity, which is permuted in place.
void unpack_pivots(at::TensorIterator& iter, int64_t swaps, int64_t /*rows*/) {
  const Tensor& permutation = iter.output();
  permutation.copy_(kernels::pivot_permutation("lu_unpack", iter.input().narrow(-1, 0, swaps), permutation.size(-1),
                                               /*inverse=*/false));
}

void solve_with_factor(const Tensor& factor, const Tensor& b, bool upper) {
  const Tensor triangle = operand_for(b, factor), lower = upper ? triangle.mH() : triangle;
  update_batch(b, [&](const Tensor& batch) {
    kernels::solve_triangular(lower, batch, {.upper = false});
    kernels::solve_triangular(lower.mH(), batch, {.upper = true});
  });
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, bool upper) {
  check_same_device("cholesky_solve", {&b, &factor});
  check_lapack_dtype("cholesky_solve", factor, b);
  Tensor x = at::native::cloneBatchedColumnMajor(b);
  solve_with_factor(factor, x, upper);
  return x;
}

// `info` is on the CPU, and gets the position of the first zero on the diagonal, from one.
Tensor& cholesky_inverse(Tensor& a, Tensor& info, bool upper) {
  check_lapack_dtype("cholesky_inverse", a);
  if (a.numel() == 0) return a;
  const Tensor factor = a.clone();
  a.zero_().diagonal(0, -2, -1).fill_(1);
  solve_with_factor(factor, a, upper);
  a.add_(a.mH().clone()).mul_(0.5);  // Exactly Hermitian, as LAPACK's is.
  const auto [singular, position] = factor.diagonal(0, -2, -1).eq(0).max(-1);
  info.copy_(position.add(1).mul(singular).view_as(info));
  return a;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  namespace native = at::native;
  structured<native::structured_linalg_cholesky_ex_out, 2>(m, "linalg_cholesky_ex", "linalg_cholesky_ex.L");
  structured<native::structured_linalg_lu_factor_ex_out, 3>(m, "linalg_lu_factor_ex", "linalg_lu_factor_ex.out");
  structured<native::structured_linalg_lu_out, 3>(m, "linalg_lu", "linalg_lu.out");
  structured<native::structured_lu_unpack_out, 3>(m, "lu_unpack", "lu_unpack.out");
  structured<native::structured_linalg_lu_solve_out>(m, "linalg_lu_solve", "linalg_lu_solve.out");
  structured<native::structured__linalg_solve_ex_out, 4>(m, "_linalg_solve_ex", "_linalg_solve_ex.result");
  structured<native::structured_linalg_inv_ex_out, 2>(m, "linalg_inv_ex", "linalg_inv_ex.inverse");
  structured<native::structured__linalg_det_out, 3>(m, "_linalg_det", "_linalg_det.result");
  structured<native::structured__linalg_slogdet_out, 4>(m, "_linalg_slogdet", "_linalg_slogdet.sign");
  structured<native::structured_triangular_solve_out, 2>(m, "triangular_solve", "triangular_solve.X");
  m.impl("linalg_solve_triangular", solve_triangular);
  m.impl("linalg_solve_triangular.out", solve_triangular_out);
#if TORCH_VK_HAS_OLD_CHOLESKY
  m.impl("cholesky", native::cholesky);
  m.impl("cholesky.out", native::cholesky_out);
#endif
  m.impl("cholesky_inverse", native::cholesky_inverse);
  m.impl("cholesky_inverse.out", native::cholesky_inverse_out);
  m.impl("_cholesky_solve_helper", cholesky_solve);
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(cholesky_stub, &torch_vk::ops::cholesky)
REGISTER_PRIVATEUSE1_DISPATCH(cholesky_inverse_stub, &torch_vk::ops::cholesky_inverse)
REGISTER_PRIVATEUSE1_DISPATCH(lu_factor_stub, &torch_vk::ops::lu_factor)
REGISTER_PRIVATEUSE1_DISPATCH(lu_solve_stub, &torch_vk::ops::lu_solve)
REGISTER_PRIVATEUSE1_DISPATCH(unpack_pivots_stub, &torch_vk::ops::unpack_pivots)
REGISTER_PRIVATEUSE1_DISPATCH(triangular_solve_stub, &torch_vk::ops::triangular_solve)
}  // namespace at::native
