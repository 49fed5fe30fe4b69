// The draws of torch.distributions that take a tensor of parameters, and their reparameterized gradients.
#include <ATen/Dispatch.h>
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/elementwise/random.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::Distribution;
using kernels::Draw;
using kernels::Elementwise;
using Generator = std::optional<at::Generator>;

// The least normal number of a floating dtype, and the greatest below one. Densities are infinite beyond them.
std::pair<double, double> open_unit_interval(const char* name, c10::ScalarType dtype) {
  check_dtype(name, dtype, kFloats);
  return AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "open_unit_interval", [] {
    using Limits = std::numeric_limits<scalar_t>;
    return std::pair<double, double>(Limits::min(), 1 - static_cast<double>(Limits::epsilon()) / 2);
  });
}

// The dispatcher passes generators by value.
// NOLINTBEGIN(performance-unnecessary-value-param)

Tensor standard_gamma(const Tensor& shape, Generator generator) {
  static const Distribution kernel("_standard_gamma", "maximum(draw_gamma(x), least)",
                                   {.draw = Draw::many, .scalars = {"least"}});
  Tensor out = empty(shape.sizes(), shape.options());
  kernel({out, shape}, generator, {open_unit_interval("_standard_gamma", shape.scalar_type()).first});
  return out;
}

// Normalized as logarithms, because with small concentrations every gamma variate of a row may underflow.
Tensor dirichlet(const Tensor& concentration, Generator generator) {
  static const Distribution kernel("_sample_dirichlet", "maximum(draw_log_gamma(x), T(-1e38))", {.draw = Draw::many});
  const c10::ScalarType dtype = concentration.scalar_type();
  const auto [least, greatest] = open_unit_interval("_sample_dirichlet", dtype);
  const Tensor logarithms = empty(concentration.sizes(), concentration.options().dtype(at::toOpMathType(dtype)));
  kernel({logarithms, concentration}, generator);
  return logarithms.softmax(-1).clamp_(least, greatest).to(dtype);
}

Tensor poisson(const Tensor& rate, Generator generator) {
  static const Distribution kernel("poisson", "draw_poisson(x)",
                                   {.draw = Draw::many,
                                    .requirement = "x >= 0",
                                    .complaint = "poisson: invalid Poisson rate, expected rate to be non-negative"});
  Tensor out = empty(rate.sizes(), rate.options());
  kernel({out, rate}, generator);
  return out;
}

Tensor binomial(const Tensor& count, const Tensor& probability, Generator generator) {
  static const Distribution kernel("binomial", "draw_binomial(x, y)", {.draw = Draw::many});
  check_same_device("binomial", {&count, &probability});
  TORCH_CHECK_VALUE(count.is_floating_point(),
                    "binomial only supports floating-point dtypes for count, got: ", count.scalar_type());
  TORCH_CHECK_VALUE(probability.is_floating_point(),
                    "binomial only supports floating-point dtypes for prob, got: ", probability.scalar_type());
  TORCH_CHECK(count.dtype() == probability.dtype(), "binomial: Found dtype ", probability.scalar_type(),
              " for prob but expected ", count.scalar_type());
  Tensor out = empty(at::infer_size_dimvector(count.sizes(), probability.sizes()), count.options());
  kernel({.output = out, .input = count, .other = probability}, generator);
  return out;
}

// NOLINTEND(performance-unnecessary-value-param)

// The expansions cancel, which in float32 leaves three digits. So they run in float64, if the device has it.
Tensor slope(const Elementwise& kernel, std::initializer_list<Tensor> operands) {
  const Tensor& first = *operands.begin();
  const bool widens = first.is_privateuseone() && capabilities(first.device()).float64;
  at::TensorIteratorConfig config;
  config.add_owned_output(Tensor());
  for (const Tensor& operand : operands) {
    check_dtype(kernel.name(), operand.scalar_type(), kFloats);
    config.add_owned_const_input(widens ? operand.to(at::kDouble) : operand);
  }
  at::TensorIterator iter = config.build();
  kernel(iter);
  return iter.output().to(first.scalar_type());
}

Tensor gamma_gradient(const Tensor& shape, const Tensor& variate) {
  static const Elementwise kernel("_standard_gamma_grad", "gamma_slope(alpha, x)",
                                  {.inputs = {"alpha", "x"}, .library = "lib/special/pathwise.glsl"});
  return slope(kernel, {shape, variate});
}

Tensor dirichlet_gradient(const Tensor& variate, const Tensor& concentration, const Tensor& total) {
  static const Elementwise kernel("_dirichlet_grad", "dirichlet_slope(x, alpha, total)",
                                  {.inputs = {"x", "alpha", "total"}, .library = "lib/special/pathwise.glsl"});
  return slope(kernel, {variate, concentration, total});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_standard_gamma", standard_gamma);
  m.impl("_sample_dirichlet", dirichlet);
  m.impl("poisson", poisson);
  m.impl("binomial", binomial);
  m.impl("_standard_gamma_grad", gamma_gradient);
  m.impl("_dirichlet_grad", dirichlet_gradient);
}

}  // namespace torch_vk::ops
