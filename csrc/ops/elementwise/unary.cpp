// Signs, rounding and other simple operators of one tensor.
#include <ATen/Dispatch.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/ceil_meta.h>
#include <ATen/ops/conj_physical_native.h>
#include <ATen/ops/floor_meta.h>
#include <ATen/ops/frac_meta.h>
#include <ATen/ops/neg_meta.h>
#include <ATen/ops/reciprocal_meta.h>
#include <ATen/ops/round_meta.h>
#include <ATen/ops/rsqrt_meta.h>
#include <ATen/ops/sgn_meta.h>
#include <ATen/ops/sign_meta.h>
#include <ATen/ops/signbit_meta.h>
#include <ATen/ops/sqrt_meta.h>
#include <ATen/ops/trunc_meta.h>

#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::Elementwise;
using namespace at::meta;

// A complex tensor gives a real one. With `kToFloat`, an integer one gives the default dtype.
template <bool kToFloat>
struct RealResultMeta : at::TensorIteratorBase {
  void meta(const Tensor& self) {
    const Tensor& out = maybe_get_output();
    if (!self.is_complex())
      return kToFloat ? build_borrowing_unary_float_op(out, self) : build_borrowing_unary_op(out, self);
    TORCH_CHECK(kToFloat || !self.is_same(out), "In-place abs is not supported for complex tensors.");
    const c10::ScalarType real = c10::toRealValueType(self.scalar_type());
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).add_output(out).add_const_input(self);
    if (out.defined()) {
      TORCH_CHECK(c10::canCast(real, out.scalar_type()), "result type ", real,
                  " can't be cast to the desired output type ", out.scalar_type());
    } else {
      config.declare_static_dtype(real);
    }
    build(config);
  }
};

void conj_physical(at::TensorIteratorBase& iter) {
  static const Elementwise kernel("conj_physical", "conj(x)", {.inputs = {"x"}});
  kernel(iter);
}

// Integers are whole already.
template <class Meta>
void rounding(torch::Library& m, const char* name, const char* code) {
  pointwise<Meta>(m, name,
                  [&kernel = define_pointwise(name, code, {.inputs = {"x"}, .dtypes = kFloats})](
                      at::TensorIteratorBase& iter, const Tensor& self) {
                    c10::isIntegralType(self.scalar_type(), /*includeBool=*/false) ? void(iter.output().copy_(self))
                                                                                   : kernel(iter);
                  });
}

void round_decimals(at::TensorIteratorBase& iter, const Tensor& /*self*/, int64_t decimals) {
  static const Elementwise kernel("round",
                                  "up > 0 ? div(roundEven(x * scale), scale) : roundEven(div(x, scale)) * scale",
                                  {.inputs = {"x"}, .scalars = {"scale", "up"}, .dtypes = kFloats});
  kernel(iter, std::pow(10.0, std::abs(decimals)), decimals >= 0);
}

struct NanToNumMeta : UnaryMeta {
  void meta(const Tensor& self, std::optional<double> /*nan*/, std::optional<double> /*positive*/,
            std::optional<double> /*negative*/) {
    UnaryMeta::meta(self);
  }
};

void nan_to_num(at::TensorIteratorBase& iter, const Tensor& self, std::optional<double> nan,
                std::optional<double> positive, std::optional<double> negative) {
  static const Elementwise kernel("nan_to_num", R"(
#define REPLACE(x) (isnan(x) ? real(nan) : !isinf(x) ? x : x > 0 ? real(positive) : real(negative))
#if CommonKind == KIND_COMPLEX
      y = T(REPLACE(x.re), REPLACE(x.im));
#else
      y = REPLACE(x);
#endif)",
                                  {.inputs = {"x"}, .scalars = {"nan", "positive", "negative"}, .outputs = {"y"}});
  if (c10::isIntegralType(self.scalar_type(), /*includeBool=*/true)) return void(iter.output().copy_(self));
  const double largest =
      AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, c10::toRealValueType(self.scalar_type()), "nan_to_num",
                                      [] { return static_cast<double>(std::numeric_limits<scalar_t>::max()); });
  kernel(iter, nan.value_or(0), positive.value_or(largest), negative.value_or(-largest));
}

std::tuple<Tensor&, Tensor&> frexp_out(const Tensor& self, Tensor& mantissa, Tensor& exponent) {
  static const Elementwise kernel("frexp", "mantissa = frexp(x, exponent);",
                                  {.inputs = {"x"}, .outputs = {"mantissa", "exponent"}, .keep_dtypes = true});
  TORCH_CHECK(self.is_floating_point(), "torch.frexp() only supports floating-point dtypes");
  TORCH_CHECK(mantissa.dtype() == self.dtype(), "torch.frexp() expects mantissa to have dtype ", self.dtype(),
              " but got ", mantissa.dtype());
  TORCH_CHECK(exponent.dtype() == at::kInt, "torch.frexp() expects exponent to have int dtype but got ",
              exponent.dtype());
  auto iter = at::TensorIteratorConfig()
                  .add_output(mantissa)
                  .add_output(exponent)
                  .add_const_input(self)
                  .check_all_same_dtype(false)
                  .build();
  kernel(iter);
  return {mantissa, exponent};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unary<structured_neg>(m, "neg", "neg(x)", kNumbers);
  unary<RealResultMeta<false>>(m, "abs", "abs(x)", kAllDtypes);
  unary<RealResultMeta<true>>(m, "angle", "angle(x)", kInexacts);
  unary<structured_sign>(m, "sign", "sgn(x)", kReals);
  unary<structured_sgn>(m, "sgn", "sgn(x)", kAllDtypes);
  unary<structured_signbit>(m, "signbit", "signbit(x)", kReals);
  unary<structured_reciprocal>(m, "reciprocal", "reciprocal(x)", kInexacts);
  unary<structured_sqrt>(m, "sqrt", "sqrt(x)", kInexacts);
  unary<structured_rsqrt>(m, "rsqrt", "rsqrt(x)", kInexacts);
  at::native::conj_physical_stub.set_privateuse1_dispatch_ptr(conj_physical);
  m.impl("conj_physical.out", at::native::conj_physical_out);

  rounding<structured_ceil>(m, "ceil", "ceil(x)");
  rounding<structured_floor>(m, "floor", "floor(x)");
  rounding<structured_trunc>(m, "trunc", "trunc(x)");
  rounding<structured_round>(m, "round", "roundEven(x)");
  pointwise<structured_round_decimals>(m, "round.decimals", round_decimals);
  unary<structured_frac>(m, "frac", "x - trunc(x)", kFloats);

  pointwise<NanToNumMeta>(m, "nan_to_num", nan_to_num);
  m.impl("frexp.Tensor_out", frexp_out);
}

}  // namespace torch_vk::ops
