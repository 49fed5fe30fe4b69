// Random fills and dropout. ATen checks the arguments, then reaches the kernels through its dispatch stubs.
#include "kernels/elementwise/random.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/bernoulli_native.h>
#include <ATen/ops/cauchy_native.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/exponential_native.h>
#include <ATen/ops/geometric_native.h>
#include <ATen/ops/log_normal_native.h>
#include <ATen/ops/normal_native.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/random_native.h>
#include <ATen/ops/uniform_native.h>
#include <torch/library.h>

#include <cmath>

#include "kernels/elementwise/elementwise.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::TensorIteratorBase;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::Distribution;
using kernels::Draw;
using kernels::Elementwise;
using Generator = std::optional<at::Generator>;

// The stubs take their generators by value.
// NOLINTBEGIN(performance-unnecessary-value-param)

void uniform(TensorIteratorBase& iter, double from, double to, Generator generator) {
  // Rounding could reach the upper bound, which the range leaves out.
  static const Distribution kernel("uniform_", "stored(from + draw * width) < stored(to) ? from + draw * width : from",
                                   {.scalars = {"from", "to", "width"}});
  kernel({iter.output()}, generator, {from, to, to - from});
}

void normal(const at::TensorBase& self, double mean, double std, Generator generator) {
  static const Distribution kernel("normal_", "mean + draw * std", {.draw = Draw::normal, .scalars = {"mean", "std"}});
  kernel({Tensor(self)}, generator, {mean, std});
}

void log_normal(TensorIteratorBase& iter, double mean, double std, Generator generator) {
  static const Distribution kernel("log_normal_", "exp(mean + draw * std)",
                                   {.draw = Draw::normal, .scalars = {"mean", "std"}});
  kernel({iter.output()}, generator, {mean, std});
}

void exponential(TensorIteratorBase& iter, double rate, Generator generator) {
  // Programs divide by these variates and take their logarithms, so none rounds to zero.
  static const Distribution kernel("exponential_", "max(-log1p(-draw) * mean, least)", {.scalars = {"mean", "least"}});
  const double least = iter.dtype() == at::kHalf ? 0x1p-24 : iter.dtype() == at::kDouble ? 0x1p-1022 : 0x1p-126;
  kernel({iter.output()}, generator, {1 / rate, std::isinf(rate) ? 0 : least});
}

void cauchy(TensorIteratorBase& iter, double median, double sigma, Generator generator) {
  // The cotangent of an angle within a quarter turn of zero, which keeps both tails accurate.
  static const Distribution kernel("cauchy_",
                                   "median + (draw < 0.5 ? -sigma : sigma) / tan(T(PI) * min(draw, 1 - draw))",
                                   {.scalars = {"median", "sigma"}});
  kernel({iter.output()}, generator, {median, sigma});
}

void geometric(TensorIteratorBase& iter, double p, Generator generator) {
  static const Distribution kernel("geometric_", "max(ceil(log1p(-draw) * scale), T(1))",
                                   {.scalars = {"scale"}, .dtypes = kIntegers | kFloats});
  kernel({iter.output()}, generator, {1 / std::log1p(-p)});
}

void bernoulli_number(const at::TensorBase& self, double p, Generator generator) {
  static const Distribution kernel("bernoulli_", "draw < p", {.scalars = {"p"}, .dtypes = kReals});
  kernel({Tensor(self)}, generator, {p});
}

void bernoulli_tensor(const at::TensorBase& self, const at::TensorBase& p, Generator generator) {
  static const Distribution kernel("bernoulli_", "draw < x",
                                   {.dtypes = kReals,
                                    .requirement = "x >= 0 && x <= 1",
                                    .complaint = "bernoulli: every probability must be in [0, 1]"});
  check_dtype("bernoulli_", p.scalar_type(), kFloats);
  kernel({.output = Tensor(self), .input = Tensor(p).expand(self.sizes())}, generator);
}

// A range of zero stands for 2^64.
void integers(TensorIteratorBase& iter, uint64_t range, int64_t first, Generator generator) {
  static const Distribution kernel("random_", "int64_t(first + below(draw, range))",
                                   {.draw = Draw::bits, .scalars = {"first", "range"}, .dtypes = kReals});
  kernel({iter.output()}, generator, {static_cast<uint64_t>(first), range});
}

void all_integers(TensorIteratorBase& iter, Generator generator) {
  const c10::ScalarType dtype = iter.dtype();
  TORCH_CHECK(dtype == at::kLong || dtype == at::kDouble || dtype == at::kFloat || dtype == at::kBFloat16,
              "random_ over all 64 bits handles only int64, double, float and bfloat16, but got ", dtype);
  integers(iter, 0, 0, std::move(generator));
}

// From zero up to the last integer before the dtype first skips one.
void natural_numbers(TensorIteratorBase& iter, Generator generator) {
  const c10::ScalarType dtype = iter.dtype();
  check_dtype("random_", dtype, kReals);
  uint64_t largest = 1;
  if (c10::isFloatingType(dtype)) {
    largest <<= dtype == at::kDouble ? 53 : dtype == at::kFloat ? 24 : dtype == at::kHalf ? 11 : 8;
  } else if (dtype != at::kBool) {
    largest = ~uint64_t{0} >> (64 - 8 * c10::elementSize(dtype) + (c10::isSignedType(dtype) ? 1 : 0));
  }
  integers(iter, largest + 1, 0, std::move(generator));
}

// NOLINTEND(performance-unnecessary-value-param)

std::tuple<Tensor, Tensor> dropout(const Tensor& input, double p, std::optional<bool> train) {
  // A product rather than a choice, so that a dropped NaN stays NaN, as on the CPU.
  static const Distribution kernel("native_dropout", "x * (kept ? scale : T(0))",
                                   {.scalars = {"keep", "scale"}, .mask = "draw < keep"});
  TORCH_CHECK(p >= 0 && p <= 1, "dropout probability has to be between 0 and 1, but got ", p);
  const at::TensorOptions mask_options = input.options().dtype(at::kBool);
  if (!train.value_or(true)) return {input.clone(), at::ones_like(input, mask_options)};
  Tensor output = at::empty_like(input);
  Tensor mask = at::empty_like(output, mask_options);
  kernel({output, input, mask}, std::nullopt, {1 - p, p == 1 ? 0 : 1 / (1 - p)});
  return {std::move(output), std::move(mask)};
}

Tensor dropout_backward(const Tensor& gradient, const Tensor& mask, double scale) {
  static const Elementwise kernel(
      "native_dropout_backward", "g * (convert(Common, kept) * scale)",
      {.inputs = {"g", "kept"}, .scalars = {"scale"}, .dtypes = kFloats, .keep_dtypes = true});
  if (!gradient.is_floating_point()) return gradient.mul(mask).mul(scale);
  Tensor result;
  at::TensorIterator iter = at::TensorIteratorConfig()
                                .check_all_same_dtype(false)
                                .declare_static_dtype(gradient.scalar_type())
                                .add_output(result)
                                .add_const_input(gradient)
                                .add_const_input(mask)
                                .build();
  kernel(iter, scale);
  return iter.output();
}

template <class Mean, class Std>
void register_normal(torch::Library& m, const char* name, const char* out_name) {
  m.impl(name, static_cast<Tensor (*)(Mean, Std, Generator)>(at::native::normal));
  m.impl(out_name, static_cast<Tensor& (*)(Mean, Std, Generator, Tensor&)>(at::native::normal_out));
}

template <class... Parameters>
using Fill = Tensor& (*)(Tensor&, Parameters..., Generator);

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  namespace native = at::native;
  native::uniform_stub.set_privateuse1_dispatch_ptr(uniform);
  native::normal_stub.set_privateuse1_dispatch_ptr(normal);
  native::log_normal_stub.set_privateuse1_dispatch_ptr(log_normal);
  native::exponential_stub.set_privateuse1_dispatch_ptr(exponential);
  native::cauchy_stub.set_privateuse1_dispatch_ptr(cauchy);
  native::geometric_stub.set_privateuse1_dispatch_ptr(geometric);
  native::bernoulli_scalar_stub.set_privateuse1_dispatch_ptr(bernoulli_number);
  native::bernoulli_tensor_stub.set_privateuse1_dispatch_ptr(bernoulli_tensor);
  native::random_stub.set_privateuse1_dispatch_ptr(natural_numbers);
  native::random_from_to_stub.set_privateuse1_dispatch_ptr(integers);
  native::random_full_64_bits_range_stub.set_privateuse1_dispatch_ptr(all_integers);

  m.impl("uniform_", native::uniform_);
  m.impl("normal_", native::normal_);
  register_normal<const Tensor&, double>(m, "normal.Tensor_float", "normal.Tensor_float_out");
  register_normal<double, const Tensor&>(m, "normal.float_Tensor", "normal.float_Tensor_out");
  register_normal<const Tensor&, const Tensor&>(m, "normal.Tensor_Tensor", "normal.Tensor_Tensor_out");
  m.impl("log_normal_", native::log_normal_);
  m.impl("exponential_", native::exponential_);
  m.impl("cauchy_", native::cauchy_);
  m.impl("geometric_", native::geometric_);
  m.impl("bernoulli.out", native::bernoulli_out);
  m.impl("bernoulli_.float", static_cast<Fill<double>>(native::bernoulli_));
  m.impl("bernoulli_.Tensor", static_cast<Fill<const Tensor&>>(native::bernoulli_));
  m.impl("random_", static_cast<Fill<>>(native::random_));
  m.impl("random_.to", static_cast<Fill<int64_t>>(native::random_));
  m.impl("random_.from", static_cast<Fill<int64_t, std::optional<int64_t>>>(native::random_));
  m.impl("native_dropout", dropout);
  m.impl("native_dropout_backward", dropout_backward);
}

}  // namespace torch_vk::ops
