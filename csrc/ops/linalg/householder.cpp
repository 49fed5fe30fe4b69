// Products of Householder reflections, a block at a time, as matrix products.
#include <ATen/native/BatchLinearAlgebra.h>
#include <ATen/ops/linalg_householder_product_native.h>
#include <ATen/ops/ormqr_native.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"
#include "ops/support/matrices.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::ceil_div;
using kernels::Matrices;

// Wider blocks take fewer dispatches, and spend more on their triangles.
constexpr int64_t kReflectionsPerBlock = 256;

Tensor product(const Tensor& a, const Tensor& b) {
  Tensor out = empty({a.size(0), a.size(1), b.size(2)}, a.options());
  kernels::exact_matmul(Matrices(out), Matrices(a), Matrices(b));
  return out;
}

// x = Q x, or Q^H x. Q is I - V T V^H, where T = inverse(I + diag(tau) S) diag(tau), and S is what lies above the
// diagonal of V^H V (Puglisi, 1992). `tau` has one column.
void reflect_block(const Tensor& reflectors, const Tensor& tau, const Tensor& x, bool adjoint) {
  const Tensor v = reflectors.tril();
  v.diagonal(0, 1, 2).fill_(1);
  const Tensor factors = adjoint ? tau.conj() : tau;
  const Tensor weights = product(v.mH(), x).mul_(factors);
  kernels::solve_triangular(product(v.mH(), v).mul_(factors), weights, {.upper = !adjoint, .unit = true});
  kernels::subtract_product(x, Matrices(v), Matrices(weights));
}

void reflect(const Tensor& reflectors, const Tensor& tau, const Tensor& x, bool adjoint) {
  if (x.numel() == 0 || tau.numel() == 0) return;
  const Tensor vectors = as_batch(reflectors), factors = as_batch(tau.unsqueeze(-1));
  const int64_t count = tau.size(-1), blocks = ceil_div(count, kReflectionsPerBlock);
  update_batch(x, [&](const Tensor& batch) {
    for (int64_t step = 0; step < blocks; ++step) {
      const int64_t first = (adjoint ? step : blocks - 1 - step) * kReflectionsPerBlock;
      const int64_t end = std::min(first + kReflectionsPerBlock, count);
      reflect_block(vectors.slice(1, first).slice(2, first, end), factors.slice(1, first, end), batch.slice(1, first),
                    adjoint);
    }
  });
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
  m.impl("linalg_householder_product", at::native::linalg_householder_product);
  m.impl("linalg_householder_product.out", at::native::linalg_householder_product_out);
  m.impl("ormqr", at::native::ormqr);
  m.impl("ormqr.out", at::native::ormqr_out);
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(orgqr_stub, &torch_vk::ops::householder_product)
REGISTER_PRIVATEUSE1_DISPATCH(ormqr_stub, &torch_vk::ops::ormqr)
}  // namespace at::native
