// Comparisons and other tests of elements, and the logical operators.
#include <ATen/ops/eq_meta.h>
#include <ATen/ops/ge_meta.h>
#include <ATen/ops/gt_meta.h>
#include <ATen/ops/isnan_native.h>
#include <ATen/ops/isneginf_meta.h>
#include <ATen/ops/isposinf_meta.h>
#include <ATen/ops/le_meta.h>
#include <ATen/ops/lt_meta.h>
#include <ATen/ops/ne_meta.h>

#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using namespace at::meta;

// `out=` may have any dtype.
struct LogicalNotMeta : at::TensorIteratorBase {
  void meta(const Tensor& self) {
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).add_output(maybe_get_output()).add_const_input(self);
    if (!maybe_get_output().defined()) config.declare_static_dtype(at::kBool);
    build(config);
  }
};

struct LogicalMeta : at::TensorIteratorBase {
  void meta(const Tensor& a, const Tensor& b) { build_borrowing_comparison_op(maybe_get_output(), a, b); }
};

// Kernels read the 8-bit floats only to convert them.
template <class Meta, bool kEqual>
void equality(torch::Library& m, const char* name) {
  const kernels::Elementwise& kernel = define_pointwise(name, kEqual ? "a == b" : "!(a == b)", {.inputs = {"a", "b"}});
  pointwise<Meta>(m, name, [&kernel](at::TensorIteratorBase& iter, const auto&... /*operands*/) {
    if (!c10::isFloat8Type(iter.common_dtype())) return kernel(iter);
    const Tensor a = iter.input(0).to(iter.common_dtype()).to(at::kFloat);
    const Tensor b = iter.input(1).to(iter.common_dtype()).to(at::kFloat);
    iter.output().copy_(kEqual ? a.eq(b) : a.ne(b));
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  equality<structured_eq_Tensor, true>(m, "eq.Tensor");
  equality<structured_eq_Scalar, true>(m, "eq.Scalar");
  equality<structured_ne_Tensor, false>(m, "ne.Tensor");
  equality<structured_ne_Scalar, false>(m, "ne.Scalar");
  binary<structured_lt_Tensor>(m, "lt.Tensor", "a < b", kReals);
  binary<structured_lt_Scalar>(m, "lt.Scalar", "a < b", kReals);
  binary<structured_le_Tensor>(m, "le.Tensor", "a <= b", kReals);
  binary<structured_le_Scalar>(m, "le.Scalar", "a <= b", kReals);
  binary<structured_gt_Tensor>(m, "gt.Tensor", "a > b", kReals);
  binary<structured_gt_Scalar>(m, "gt.Scalar", "a > b", kReals);
  binary<structured_ge_Tensor>(m, "ge.Tensor", "a >= b", kReals);
  binary<structured_ge_Scalar>(m, "ge.Scalar", "a >= b", kReals);

  m.impl("isnan", at::native::isnan);
  unary<structured_isposinf>(m, "isposinf", "isinf(x) && x > 0", kReals);
  unary<structured_isneginf>(m, "isneginf", "isinf(x) && x < 0", kReals);

  unary<LogicalNotMeta>(m, "logical_not", "!is_nonzero(x)", kAllDtypes);
  binary<LogicalMeta>(m, "logical_and", "is_nonzero(a) && is_nonzero(b)", kAllDtypes);
  binary<LogicalMeta>(m, "logical_or", "is_nonzero(a) || is_nonzero(b)", kAllDtypes);
  binary<LogicalMeta>(m, "logical_xor", "is_nonzero(a) != is_nonzero(b)", kAllDtypes);
}

}  // namespace torch_vk::ops
