// Arithmetic on two or three tensors.
#include <ATen/ScalarOps.h>
#include <ATen/native/BinaryOps.h>
#include <ATen/native/Pow.h>
#include <ATen/ops/add_meta.h>
#include <ATen/ops/addcdiv_meta.h>
#include <ATen/ops/addcmul_meta.h>
#include <ATen/ops/copysign_meta.h>
#include <ATen/ops/div_meta.h>
#include <ATen/ops/fmod_meta.h>
#include <ATen/ops/lerp_meta.h>
#include <ATen/ops/mul_meta.h>
#include <ATen/ops/nextafter_meta.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/pow_meta.h>
#include <ATen/ops/pow_native.h>
#include <ATen/ops/remainder_meta.h>
#include <ATen/ops/remainder_native.h>
#include <ATen/ops/rsub_native.h>
#include <ATen/ops/sub_meta.h>

#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using enum kernels::Dtypes;
using kernels::Dtypes;
using kernels::Elementwise;
using kernels::ElementwiseOptions;
using namespace at::meta;

ElementwiseOptions arithmetic(Dtypes dtypes, std::vector<std::string> scalars = {}) {
  return {.inputs = {"a", "b"}, .scalars = std::move(scalars), .dtypes = dtypes, .exact_numbers = true};
}

// For an expression of `a` and `b`, where `b` divides.
std::string checking_divisor(const std::string& code) { return "expect(CommonKind == KIND_FLOAT || b != 0), " + code; }

ElementwiseOptions division_options(bool exact_numbers) {
  return {.inputs = {"a", "b"},
          .dtypes = kIntegers | kFloats,
          .exact_numbers = exact_numbers,
          .failure = "ZeroDivisionError: an integer was divided by zero"};
}

// An integer zero raises at once if it is on the host, and otherwise at the next synchronization.
void divide(const Elementwise& kernel, at::TensorIteratorBase& iter, const Tensor& divisor) {
  const bool known = divisor.is_cpu() && c10::isIntegralType(iter.common_dtype(), /*includeBool=*/false);
  TORCH_CHECK(!known || iter.numel() == 0 || divisor.item().toDouble() != 0, "ZeroDivisionError");
  kernel(iter);
}

template <class Meta>
void division(torch::Library& m, const char* name, const char* code, bool exact_numbers) {
  const Elementwise& kernel = define_pointwise(name, checking_divisor(code).c_str(), division_options(exact_numbers));
  pointwise<Meta>(m, name, [&kernel](at::TensorIteratorBase& iter, const Tensor& /*a*/, const Tensor& b) {
    divide(kernel, iter, b);
  });
}

// Integers that divide a half type are counts, as in the gradient of `amax`, and are not rounded to it first.
void true_divide(at::TensorIteratorBase& iter, const Tensor& a, const Tensor& b) {
  static const Elementwise& plain = find_pointwise("div.Tensor");
  static const Elementwise by_count("div_by_count", "div(a, T(b))", {.inputs = {"a", "b"}, .keep_dtypes = true});
  const bool counts = c10::isIntegralType(b.scalar_type(), /*includeBool=*/false) && !a.is_cpu() && !b.is_cpu() &&
                      c10::isReducedFloatingType(a.scalar_type()) && iter.dtype() == a.scalar_type();
  (counts ? by_count : plain)(iter);
}

void div_with_mode(at::TensorIteratorBase& iter, const Tensor& a, const Tensor& b,
                   std::optional<std::string_view> mode) {
  static const Elementwise truncating("div_trunc", checking_divisor("trunc_div(a, b)"),
                                      division_options(/*exact_numbers=*/true));
  // Unless the divisor is one number, the CPU rounds a half type's quotient before it truncates that.
  static const Elementwise rounding_first("div_trunc", "trunc(narrow(Common, div(a, b)))", {.inputs = {"a", "b"}});
  if (!mode) return true_divide(iter, a, b);
  if (mode == "trunc" && c10::isReducedFloatingType(iter.common_dtype()) && !iter.is_scalar(2))
    return rounding_first(iter);
  divide(mode == "trunc" ? truncating : find_pointwise("floor_divide"), iter, b);
}

// The common exponents are quicker by other means, and take them on the CPU too.
void pow_scalar(at::TensorIteratorBase& iter, const Scalar& exponent) {
  static const Elementwise square("square", "mul(x, x)", {.inputs = {"x"}, .dtypes = kNumbers});
  static const Elementwise cube("cube", "mul(mul(x, x), x)", {.inputs = {"x"}, .dtypes = kNumbers});
  static const Elementwise inverse_square("inverse_square", "reciprocal(mul(x, x))",
                                          {.inputs = {"x"}, .dtypes = kInexacts});
  if (exponent.equal(2)) return square(iter);
  if (exponent.equal(3)) return cube(iter);
  if (exponent.equal(0.5)) return find_pointwise("sqrt")(iter);
  if (exponent.equal(-0.5)) return find_pointwise("rsqrt")(iter);
  if (exponent.equal(-1)) return find_pointwise("reciprocal")(iter);
  if (exponent.equal(-2)) return inverse_square(iter);
  find_pointwise("pow.Tensor_Scalar")(iter, exponent);
}

// For integer exponents. The power of two alone could overflow where the result does not.
void ldexp(at::TensorIteratorBase& iter) {
  static const Elementwise kernel(
      "ldexp", R"(
      const int limit = CommonType == FLOAT64 ? 1100 : 160;
      int own;
      const T fraction = frexp(x, own);
      y = times_power_of_two(fraction, clamp(own + int(clamp(int64_t(exponent), -4096l, 4096l)), -limit, limit));)",
      {.inputs = {"x", "exponent"}, .outputs = {"y"}, .dtypes = kFloats, .keep_dtypes = true});
  kernel(iter);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  pointwise<structured_add_Tensor>(m, "add.Tensor", "add(a, mul(alpha, b))", arithmetic(kAllDtypes, {"alpha"}));
  pointwise<structured_sub_Tensor>(m, "sub.Tensor", "sub(a, mul(alpha, b))", arithmetic(kNumbers, {"alpha"}));
  m.impl("rsub.Tensor", static_cast<Tensor (*)(const Tensor&, const Tensor&, const Scalar&)>(at::native::rsub));
  pointwise<structured_mul_Tensor>(m, "mul.Tensor", "mul(a, b)", arithmetic(kAllDtypes));
  define_pointwise("div.Tensor", "div(a, b)", arithmetic(kInexacts));
  pointwise<structured_div_Tensor>(m, "div.Tensor", true_divide);

  structured<structured_div_Tensor_mode>(m, "div.Tensor_mode", "div.out_mode", div_with_mode);
  division<BinaryMeta>(m, "floor_divide", "floor_div(a, b)", /*exact_numbers=*/true);
  m.impl("floor_divide_.Tensor",
         [](Tensor& self, const Tensor& other) -> Tensor& { return self.div_(other, "floor"); });
  division<structured_remainder_Tensor>(m, "remainder.Tensor", "remainder(a, b)", /*exact_numbers=*/false);
  m.impl("remainder.Scalar_Tensor", static_cast<Tensor (*)(const Scalar&, const Tensor&)>(at::native::remainder));
  division<structured_fmod_Tensor>(m, "fmod.Tensor", "fmod(a, b)", /*exact_numbers=*/false);

  binary<structured_pow_Tensor_Tensor>(m, "pow.Tensor_Tensor", "pow(a, b)", kNumbers);
  define_pointwise("pow.Tensor_Scalar", "pow(x, exponent)",
                   {.inputs = {"x"}, .scalars = {"exponent"}, .dtypes = kNumbers});
  at::native::pow_tensor_scalar_stub.set_privateuse1_dispatch_ptr(pow_scalar);
  structured<at::native::structured_pow_Tensor_Scalar_out>(m, "pow.Tensor_Scalar", "pow.Tensor_Scalar_out");
  // ATen would move the base to the device as a float64 tensor, which not every device can read.
  structured<structured_pow_Scalar>(m, "pow.Scalar", "pow.Scalar_out",
                                    [](const Scalar& base, const Tensor& exponent, Tensor out) {
                                      at::pow_out(out, at::native::wrapped_scalar_tensor(base), exponent);
                                    });

  binary<structured_copysign_Tensor>(m, "copysign.Tensor", "copysign(a, b)", kFloats);
  at::native::ldexp_stub.set_privateuse1_dispatch_ptr(ldexp);
  binary<structured_nextafter>(m, "nextafter", "next_after(a, b)", kFloats, "lib/next_after.glsl");

  pointwise<structured_addcmul>(
      m, "addcmul", "add(x, mul(mul(value, a), b))",
      {.inputs = {"x", "a", "b"}, .scalars = {"value"}, .dtypes = kNumbers, .exact_numbers = true});
  pointwise<structured_addcdiv>(m, "addcdiv", "add(x, div(mul(value, a), b))",
                                {.inputs = {"x", "a", "b"}, .scalars = {"value"}, .dtypes = kInexacts});
  pointwise<structured_lerp_Scalar>(m, "lerp.Scalar", "lerp(a, b, weight)",
                                    {.inputs = {"a", "b"}, .scalars = {"weight"}, .dtypes = kInexacts});
  pointwise<structured_lerp_Tensor>(m, "lerp.Tensor", "lerp(a, b, weight)",
                                    {.inputs = {"a", "b", "weight"}, .dtypes = kInexacts});
}

}  // namespace torch_vk::ops
