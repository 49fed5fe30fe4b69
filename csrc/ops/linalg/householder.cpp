// The QR factorization, and products with the Householder reflections that it finds.
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/ops/geqrf_native.h>
#include <ATen/ops/linalg_householder_product_native.h>
#include <ATen/ops/linalg_qr_native.h>
#include <ATen/ops/ormqr_native.h>
#include <torch/library.h>

#include "kernels/linalg/reflect.h"
#include "ops/support/matrices.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;

void reflect(const Tensor& reflectors, const Tensor& tau, const Tensor& x, bool adjoint) {
  if (x.numel() == 0 || tau.numel() == 0) return;
  const kernels::Reflections q{as_batch(reflectors), as_batch(tau.unsqueeze(-2))};
  update_batch(x, [&](const Tensor& batch) { kernels::reflect(q, batch, adjoint); });
}

void geqrf(const Tensor& a, const Tensor& tau) {
  check_lapack_dtype("geqrf", a);
  update_batch(a, [&](const Tensor& batch) { tau.copy_(kernels::factor_qr(batch).factors.view_as(tau)); });
}

Tensor& householder_product(Tensor& result, const Tensor& tau) {
  check_lapack_dtype("householder_product", result, tau);
  const Tensor reflectors = result.clone();
  result.zero_().diagonal(0, -2, -1).fill_(1);
  reflect(reflectors, tau, result, /*adjoint=*/false);
  return result;
}

void ormqr(const Tensor& reflectors, const Tensor& tau, const Tensor& x, bool left, bool adjoint) {
  check_lapack_dtype("ormqr", reflectors, x);
  if (left) return reflect(reflectors, tau, x, adjoint);
  // The transpose of x Q is conj(Q)^H x^T.
  reflect(reflectors.conj(), tau.conj(), x.mT(), !adjoint);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::native::structured_linalg_qr_out, 2>(m, "linalg_qr", "linalg_qr.out");
  m.impl("geqrf", at::native::geqrf);
  m.impl("geqrf.a", at::native::geqrf_out);
  m.impl("linalg_householder_product", at::native::linalg_householder_product);
  m.impl("linalg_householder_product.out", at::native::linalg_householder_product_out);
  m.impl("ormqr", at::native::ormqr);
  m.impl("ormqr.out", at::native::ormqr_out);
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(geqrf_stub, &torch_vk::ops::geqrf)
REGISTER_PRIVATEUSE1_DISPATCH(orgqr_stub, &torch_vk::ops::householder_product)
REGISTER_PRIVATEUSE1_DISPATCH(ormqr_stub, &torch_vk::ops::ormqr)
}  // namespace at::native
