// The outer and the cross product, which sum too little to be matrix products.
#include <ATen/native/LinearAlgebra.h>
#include <ATen/ops/addr_native.h>
#include <ATen/ops/linalg_cross_meta.h>

#include "kernels/elementwise/elementwise.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::Elementwise;

// With a zero `beta`, not even a NaN in the matrix counts.
void addr(at::TensorIterator& iter, const at::Scalar& beta, const at::Scalar& alpha) {
  static const Elementwise kernel("addr", "add(is_nonzero(beta) ? mul(beta, x) : number(0), mul(mul(alpha, a), b))",
                                  {.inputs = {"x", "a", "b"}, .scalars = {"beta", "alpha"}});
  kernel(iter, beta, alpha);
}

void cross(const Tensor& a, const Tensor& b, int64_t dim, const Tensor& out) {
  static const Elementwise kernel(
      "cross",
      "x = sub(mul(ay, bz), mul(az, by));"
      "y = sub(mul(az, bx), mul(ax, bz));"
      "z = sub(mul(ax, by), mul(ay, bx));",
      {.inputs = {"ax", "ay", "az", "bx", "by", "bz"}, .outputs = {"x", "y", "z"}, .dtypes = kNumbers});
  at::TensorIteratorConfig config;
  config.set_check_mem_overlap(false);  // The components interleave, and `meta` has checked the whole tensors.
  for (const Tensor& component : out.unbind(dim)) config.add_owned_output(component);
  for (const Tensor& component : a.unbind(dim)) config.add_owned_const_input(component);
  for (const Tensor& component : b.unbind(dim)) config.add_owned_const_input(component);
  at::TensorIterator iter = config.build();
  kernel(iter);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("addr", at::native::addr);
  m.impl("addr.out", at::native::addr_out);
  structured<at::meta::structured_linalg_cross>(m, "linalg_cross", "linalg_cross.out", cross);
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(addr_stub, &torch_vk::ops::addr)
}  // namespace at::native
