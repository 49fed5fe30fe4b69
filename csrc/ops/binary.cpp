// Elementwise operators of two tensors.
#include <ATen/ops/add_meta.h>
#include <ATen/ops/mul_meta.h>

#include "kernels/elementwise.h"
#include "ops/structured.h"

namespace torch_vk {
namespace {

using at::Tensor;

void add(at::TensorIteratorBase& iter, const Tensor& /*a*/, const Tensor& /*b*/, const at::Scalar& alpha) {
  static const Elementwise kernel("add", "add(a, mul(alpha, b))",
                                  {.inputs = {"a", "b"}, .scalars = {"alpha"}, .exact_numbers = true});
  kernel(iter, alpha);
}

void mul(at::TensorIteratorBase& iter, const Tensor& /*a*/, const Tensor& /*b*/) {
  static const Elementwise kernel("mul", "mul(a, b)", {.inputs = {"a", "b"}, .exact_numbers = true});
  kernel(iter);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_add_Tensor>(m, "add.Tensor", "add.out", add);
  structured<at::meta::structured_mul_Tensor>(m, "mul.Tensor", "mul.out", mul);
}

}  // namespace torch_vk
