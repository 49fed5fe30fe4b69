// Gradients of products of Householder reflections. ATen's formula inverts the reflections one by one, which takes
// launches for each and magnifies rounding. Autograd instead differentiates the block form of householder.cpp.
#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/eye.h>
#include <ATen/ops/linalg_householder_product_ops.h>
#include <ATen/ops/linalg_solve_triangular.h>
#include <ATen/ops/ormqr_ops.h>
#include <torch/library.h>

namespace torch_vk::ops {
namespace {

using at::Tensor;

// With ATen's own autograd kernel. This also checks the arguments, for callers that go on to replace the result.
template <typename Operator>
Tensor call_aten(torch::jit::Stack stack) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow(Operator::name, Operator::overload_name);
  op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, stack);
  return stack.back().toTensor();
}

bool differentiates_reflections(const Tensor& result, const Tensor& tau) {
  return (result.requires_grad() || result._fw_grad(/*level=*/0).defined()) && tau.sym_numel() != 0;
}

Tensor identity_like(const Tensor& matrices) {
  return at::eye_symint(matrices.sym_size(-2), matrices.sym_size(-1), matrices.options());
}

// Q x, or Q^H x.
Tensor reflected(const Tensor& reflectors, const Tensor& tau, const Tensor& x, bool adjoint) {
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::DispatchKey::AutocastPrivateUse1);
  const at::NoTF32Guard exact;
  const Tensor used = reflectors.narrow_symint(-1, 0, tau.sym_size(-1));
  const Tensor v = used.tril(-1) + identity_like(used);
  const Tensor scaled = v.mH() * (adjoint ? tau.conj() : tau).unsqueeze(-1);
  return x - v.matmul(at::linalg_solve_triangular(scaled.matmul(v), scaled.matmul(x), /*upper=*/!adjoint,
                                                  /*left=*/true, /*unitriangular=*/true));
}

Tensor householder_product(const Tensor& reflectors, const Tensor& tau) {
  Tensor result = call_aten<at::_ops::linalg_householder_product>({reflectors, tau});
  if (!differentiates_reflections(result, tau)) return result;
  return reflected(reflectors, tau, identity_like(reflectors), /*adjoint=*/false);
}

Tensor ormqr(const Tensor& reflectors, const Tensor& tau, const Tensor& x, bool left, bool adjoint) {
  Tensor result = call_aten<at::_ops::ormqr>({reflectors, tau, x, left, adjoint});
  if (!differentiates_reflections(result, tau)) return result;
  if (left) return reflected(reflectors, tau, x, adjoint);
  return reflected(reflectors.conj(), tau.conj(), x.mT(), !adjoint).mT();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("linalg_householder_product", householder_product);
  m.impl("ormqr", ormqr);
}

}  // namespace torch_vk::ops
