// Hermitian eigenproblems and the singular value decomposition. Reflections condense a matrix to two diagonals, whose
// vectors they then carry back.
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/_linalg_eigh_native.h>
#include <ATen/ops/_linalg_svd_native.h>
#include <ATen/ops/real.h>

#include "kernels/linalg/reflect.h"
#include "kernels/linalg/spectrum.h"
#include "ops/support/matrices.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;

// With so many times as many rows as columns, a QR factorization first saves more than it costs.
constexpr int64_t kTallRatio = 2;

Tensor real_diagonal(const Tensor& matrices) { return at::real(matrices.diagonal(0, 1, 2)); }

// Fills `out` with the identity, and its corner with the columns of `vectors` in that order.
void embed(const Tensor& out, const Tensor& vectors, const Tensor& order) {
  const int64_t size = vectors.size(1);
  if (out.size(1) > size) out.zero_().diagonal(0, 1, 2).fill_(1);
  out.slice(1, 0, size).slice(2, 0, size).copy_(vectors.gather(2, order.unsqueeze(1).expand_as(vectors)));
}

// ATen raises LinAlgError where `info` is not zero, as it does when LAPACK meets such a matrix.
void flag_unless_finite(const Tensor& info, const Tensor& rows) {
  info.logical_or_(rows.isfinite().flatten(1).all(1).logical_not_().view_as(info));
}

// `vectors` arrives holding the matrices.
void eigh(const Tensor& values, const Tensor& vectors, const Tensor& info, bool upper, bool wants_vectors) {
  check_lapack_dtype("linalg_eigh", vectors);
  const Tensor triangle = upper ? as_batch(vectors).triu(1) : as_batch(vectors).tril(-1);
  const Tensor a = at::native::cloneBatchedColumnMajor(triangle).add_(triangle.mH());
  a.diagonal(0, 1, 2).copy_(real_diagonal(as_batch(vectors)));
  flag_unless_finite(info, a);

  const kernels::Reflections q = kernels::tridiagonalize(a);
  const kernels::Spectrum spectrum = kernels::tridiagonal_spectrum(real_diagonal(a), real_diagonal(q.vectors));
  const auto [sorted, order] = spectrum.values.sort(/*stable=*/true, /*dim=*/1, /*descending=*/false);
  values.copy_(sorted.view_as(values));
  if (!wants_vectors) return;
  update_batch(vectors, [&](const Tensor& batch) {
    embed(batch, spectrum.right, order);
    kernels::reflect(q, batch.slice(1, 1), /*adjoint=*/false);
  });
}

// For a batch with no fewer rows than columns. `u` and `vh` may be undefined.
void svd_of_tall(const Tensor& a, const Tensor& u, const Tensor& values, const Tensor& vh) {
  Tensor square = at::native::cloneBatchedColumnMajor(a);
  std::optional<kernels::Reflections> q;
  if (a.size(1) >= kTallRatio * a.size(2)) {
    q = kernels::factor_qr(square);
    square = at::native::cloneBatchedColumnMajor(square.slice(1, 0, a.size(2))).triu_();
  }
  const kernels::Bidiagonal b = kernels::bidiagonalize(square);
  const kernels::Spectrum spectrum =
      kernels::bidiagonal_spectrum(real_diagonal(b.left.vectors), real_diagonal(b.right.vectors), u.defined());
  const auto [sorted, order] = spectrum.values.sort(/*stable=*/true, /*dim=*/1, /*descending=*/true);
  values.copy_(sorted.view_as(values));
  if (!u.defined()) return;
  update_batch(u, [&](const Tensor& batch) {
    embed(batch, spectrum.left, order);
    kernels::reflect(b.left, batch.slice(1, 0, square.size(1)), /*adjoint=*/false);
    if (q) kernels::reflect(*q, batch, /*adjoint=*/false);
  });
  update_batch(vh.mT(), [&](const Tensor& batch) {
    embed(batch, spectrum.right, order);
    kernels::reflect(b.right, batch.slice(1, 1), /*adjoint=*/false);
  });
}

void svd(const Tensor& a, bool /*full_matrices*/, bool wants_vectors, const std::optional<std::string_view>& /*driver*/,
         const Tensor& u, const Tensor& values, const Tensor& vh, const Tensor& info) {
  check_lapack_dtype("linalg_svd", a);
  const bool wide = a.size(-2) < a.size(-1);
  const Tensor tall = as_batch(wide ? a.mT() : a);
  flag_unless_finite(info, tall);
  if (!wants_vectors) return svd_of_tall(tall, {}, values, {});
  wide ? svd_of_tall(tall, vh.mT(), values, u.mT()) : svd_of_tall(tall, u, values, vh);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::native::structured__linalg_eigh_out, 2>(m, "_linalg_eigh", "_linalg_eigh.eigenvalues");
  structured<at::native::structured__linalg_svd_out, 3>(m, "_linalg_svd", "_linalg_svd.U");
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(linalg_eigh_stub, &torch_vk::ops::eigh)
REGISTER_PRIVATEUSE1_DISPATCH(svd_stub, &torch_vk::ops::svd)
}  // namespace at::native
