// Variances and vector norms.
#include <ATen/native/Normalization.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/ops/linalg_vector_norm_meta.h>
#include <ATen/ops/norm_meta.h>
#include <ATen/ops/renorm_native.h>

#include <cmath>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/reduce/reduce.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::OptionalIntArrayRef;
using at::Tensor;
using at::native::make_dim_mask;
using enum kernels::Dtypes;
using kernels::DimMask;
using kernels::Elementwise;
using kernels::Reduce;
using kernels::reduced_count;
using Correction = const std::optional<at::Scalar>&;

// Inputs are rounded to the result's precision, but stay complex.
at::ScalarType reading_dtype(const Tensor& self, const Tensor& out) {
  const at::ScalarType real = c10::toRealValueType(out.scalar_type());
  return self.is_complex() ? c10::toComplexType(real) : real;
}

enum class Spread : uint8_t { variance, deviation };

kernels::ReduceOptions moments(const std::string& result, bool magnifies) {
  kernels::ReduceOptions options{
      .outputs = {"result", "means"},
      .scalars = {"freedom"},
      .state = {"R count", "T mean", "R squares"},
      .identity = "0, convert(Common, 0), 0",
      .step = "add_sample(s, x);",
      .combine = "s = pool(s, t);",
      .finish = "put(result, " + result + ");\nput(means, (s.count > 0 ? s.mean : times(s.mean, NAN)));",
      .dtypes = kInexacts,
      .library = magnifies ? "lib/magnified_moments.glsl" : "lib/moments.glsl"};
  if (magnifies) {
    options.state.emplace_back("R magnified");
    options.identity += ", 0";
  }
  return options;
}

void measure(Spread spread, const Tensor& self, DimMask dims, Correction correction, const Tensor& out,
             const Tensor& mean = {}) {
  static const Reduce variance("var", moments("div(s.squares, freedom)", /*magnifies=*/false));
  static const Reduce deviation("std", moments("root_of_squares(s.squares, s.magnified, freedom)", /*magnifies=*/true));
  const Reduce& kernel = spread == Spread::variance ? variance : deviation;
  const char* name = spread == Spread::variance ? "var" : "std";
  TORCH_CHECK(self.is_floating_point() || self.is_complex(), name, " only supports floating point and complex dtypes");
  const double count = static_cast<double>(reduced_count(self, dims));
  const double freedom = count == 0 ? 0 : count - correction.value_or(1).toDouble();
  if (freedom <= 0) {
    TORCH_WARN(name,
               "(): degrees of freedom is <= 0. The correction should be less than the number of elements reduced.");
  }
  kernel({.inputs = self,
          .dims = dims,
          .dtype = reading_dtype(self, out),
          .outputs = {out, mean},
          .scalars = std::max(freedom, 0.0)});
}

Tensor empty_result(const Tensor& self, DimMask dims, bool keepdim, at::ScalarType dtype) {
  return empty(at::native::shape_from_dim_mask(self, dims, keepdim), self.options().dtype(dtype));
}

template <Spread kSpread>
Tensor spread(const Tensor& self, OptionalIntArrayRef dims, Correction correction, bool keepdim) {
  const DimMask mask = make_dim_mask(dims, self.dim());
  Tensor out = empty_result(self, mask, keepdim, c10::toRealValueType(self.scalar_type()));
  measure(kSpread, self, mask, correction, out);
  return out;
}

template <Spread kSpread>
Tensor& spread_out(const Tensor& self, OptionalIntArrayRef dims, Correction correction, bool keepdim, Tensor& out) {
  check_same_device("var", {&self, &out});
  TORCH_CHECK(c10::canCast(at::kFloat, out.scalar_type()), "var: result type ",
              c10::toRealValueType(self.scalar_type()), " can't be cast to the desired output type ",
              out.scalar_type());
  const DimMask mask = make_dim_mask(dims, self.dim());
  at::native::resize_reduction_result(out, self, mask, keepdim, out.scalar_type());
  measure(kSpread, self, mask, correction, out);
  return out;
}

template <Spread kSpread>
std::tuple<Tensor, Tensor> spread_and_mean(const Tensor& self, OptionalIntArrayRef dims, Correction correction,
                                           bool keepdim) {
  const DimMask mask = make_dim_mask(dims, self.dim());
  const Tensor out = empty_result(self, mask, keepdim, c10::toRealValueType(self.scalar_type()));
  const Tensor mean = empty_result(self, mask, keepdim, self.scalar_type());
  measure(kSpread, self, mask, correction, out, mean);
  return {out, mean};
}

// Like `fold`, but of real values whatever the input is, and with the order `p`.
Reduce real_fold(const std::string& name, const std::string& identity, const std::string& element,
                 const std::string& combine) {
  return {name,
          {.scalars = {"p"},
           .state = {"R value"},
           .identity = identity,
           .step = "s.value = " + combine + "(s.value, R(" + element + "));",
           .combine = "s.value = " + combine + "(s.value, t.value);",
           .finish = "put(result, s.value);",
           .dtypes = kInexacts}};
}

const Reduce& norm_kernel(double p) {
  static const Reduce zero = real_fold("norm_0", "0", "is_nonzero(x)", "add");
  static const Reduce one = real_fold("norm_1", "0", "abs(x)", "add");
  static const Reduce two("norm_2", kernels::root_of_squares("x", {.scalars = {"p"}, .dtypes = kInexacts}));
  static const Reduce largest = real_fold("norm_max", "0", "abs(x)", "maximum");
  static const Reduce smallest = real_fold("norm_min", "INFINITY", "abs(x)", "minimum");
  static const Reduce other("norm_p", kernels::root_of_powers("x", {.scalars = {"p"}, .dtypes = kInexacts}));
  if (std::isinf(p)) return p > 0 ? largest : smallest;
  return p == 0 ? zero : p == 1 ? one : p == 2 ? two : other;
}

void norm(const Tensor& self, double p, OptionalIntArrayRef dims, const Tensor& out) {
  const DimMask mask = make_dim_mask(dims, self.dim());
  // A lone element is its own norm, which its power might overflow.
  if (p != 0 && reduced_count(self, mask) == 1) p = 1;
  norm_kernel(p)({.inputs = self, .dims = mask, .dtype = reading_dtype(self, out), .outputs = out, .scalars = p});
}

void vector_norm(const Tensor& self, const at::Scalar& p, OptionalIntArrayRef dims, bool /*keepdim*/,
                 std::optional<at::ScalarType> /*dtype*/, const Tensor& out) {
  norm(self, p.toDouble(), dims, out);
}

void legacy_norm(const Tensor& self, at::OptionalScalarRef p, c10::IntArrayRef dims, bool /*keepdim*/,
                 const Tensor& out) {
  norm(self, p.has_value() ? p.get().toDouble() : 2.0, dims, out);
}

void legacy_norm_dtype(const Tensor& self, at::OptionalScalarRef p, c10::IntArrayRef dims, bool keepdim,
                       at::ScalarType /*dtype*/, const Tensor& out) {
  legacy_norm(self, p, dims, keepdim, out);
}

void renorm_factor(at::TensorIteratorBase& iter, double limit) {
  static const Elementwise kernel("renorm", "norm > limit ? div(limit, norm + T(1e-7LF)) : 1",
                                  {.inputs = {"norm"}, .scalars = {"limit"}, .dtypes = kFloats});
  kernel(iter, limit);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("var.correction", spread<Spread::variance>);
  m.impl("std.correction", spread<Spread::deviation>);
  m.impl("var.correction_out", spread_out<Spread::variance>);
  m.impl("std.correction_out", spread_out<Spread::deviation>);
  m.impl("var_mean.correction", spread_and_mean<Spread::variance>);
  m.impl("std_mean.correction", spread_and_mean<Spread::deviation>);
  structured<at::meta::structured_linalg_vector_norm>(m, "linalg_vector_norm", "linalg_vector_norm.out", vector_norm);
  structured<at::meta::structured_norm_ScalarOpt_dim>(m, "norm.ScalarOpt_dim", "norm.out", legacy_norm);
  structured<at::meta::structured_norm_ScalarOpt_dim_dtype>(m, "norm.ScalarOpt_dim_dtype", "norm.dtype_out",
                                                            legacy_norm_dtype);
  at::native::renorm_scale_factor_stub.set_privateuse1_dispatch_ptr(renorm_factor);
  structured<at::native::structured_renorm_out>(m, "renorm", "renorm.out");
}

}  // namespace torch_vk::ops
