// Exponentials, logarithms, and the trigonometric, hyperbolic and error functions.

#include <ATen/ops/acos_meta.h>
#include <ATen/ops/acosh_meta.h>
#include <ATen/ops/asin_meta.h>
#include <ATen/ops/asinh_meta.h>
#include <ATen/ops/atan2_meta.h>
#include <ATen/ops/atan_meta.h>
#include <ATen/ops/atanh_meta.h>
#include <ATen/ops/cos_meta.h>
#include <ATen/ops/cosh_meta.h>
#include <ATen/ops/erf_meta.h>
#include <ATen/ops/erfc_meta.h>
#include <ATen/ops/exp2_meta.h>
#include <ATen/ops/exp_meta.h>
#include <ATen/ops/expm1_meta.h>
#include <ATen/ops/hypot_meta.h>
#include <ATen/ops/log10_meta.h>
#include <ATen/ops/log1p_meta.h>
#include <ATen/ops/log2_meta.h>
#include <ATen/ops/log_meta.h>
#include <ATen/ops/logaddexp2_meta.h>
#include <ATen/ops/logaddexp_meta.h>
#include <ATen/ops/sin_meta.h>
#include <ATen/ops/sinc_meta.h>
#include <ATen/ops/sinh_meta.h>
#include <ATen/ops/special_erfcx_meta.h>
#include <ATen/ops/tan_meta.h>
#include <ATen/ops/tanh_meta.h>

#include "ops/support/pointwise.h"

namespace torch_vk::ops {

using enum kernels::Dtypes;

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using namespace at::meta;
  unary<structured_exp>(m, "exp", "accurate_exp(x)", kInexacts);
  unary<structured_exp2>(m, "exp2", "accurate_exp2(x)", kInexacts);
  unary<structured_expm1>(m, "expm1", "accurate_expm1(x)", kInexacts);
  unary<structured_log>(m, "log", "log(x)", kInexacts);
  unary<structured_log2>(m, "log2", "log2(x)", kInexacts);
  unary<structured_log10>(m, "log10", "log10(x)", kInexacts);
  unary<structured_log1p>(m, "log1p", "log1p(x)", kInexacts);
  binary<structured_logaddexp>(m, "logaddexp", "logaddexp(a, b)", kInexacts);
  binary<structured_logaddexp2>(
      m, "logaddexp2", "isinf(a) && a == b ? a : maximum(a, b) + log1p(exp2(-abs(a - b))) * T(LOG2_E)", kFloats);

  unary<structured_sin>(m, "sin", "sin(x)", kInexacts);
  unary<structured_cos>(m, "cos", "cos(x)", kInexacts);
  unary<structured_tan>(m, "tan", "tan(x)", kInexacts);
  unary<structured_asin>(m, "asin", "asin(x)", kInexacts);
  unary<structured_acos>(m, "acos", "acos(x)", kInexacts);
  unary<structured_atan>(m, "atan", "atan(x)", kInexacts);
  binary<structured_atan2>(m, "atan2", "atan2(a, b)", kFloats);
  binary<structured_hypot>(m, "hypot", "hypot(a, b)", kFloats);
  unary<structured_sinc>(m, "sinc", "sinc(x)", kInexacts);

  unary<structured_sinh>(m, "sinh", "sinh(x)", kInexacts);
  unary<structured_cosh>(m, "cosh", "cosh(x)", kInexacts);
  unary<structured_tanh>(m, "tanh", "tanh(x)", kInexacts);
  unary<structured_asinh>(m, "asinh", "asinh(x)", kInexacts);
  unary<structured_acosh>(m, "acosh", "acosh(x)", kInexacts);
  unary<structured_atanh>(m, "atanh", "atanh(x)", kInexacts);

  unary<structured_erf>(m, "erf", "erf(x)", kFloats);
  unary<structured_erfc>(m, "erfc", "erfc(x)", kFloats);
  unary<structured_special_erfcx>(m, "special_erfcx", "erfcx(x)", kFloats);
}

}  // namespace torch_vk::ops
