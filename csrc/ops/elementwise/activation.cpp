// Activations, forward and backward. `g` is the gradient that arrives, and `y` the forward result.
#include <ATen/native/Activation.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_prelu_kernel_backward_native.h>
#include <ATen/ops/_prelu_kernel_native.h>
#include <ATen/ops/elu_backward_meta.h>
#include <ATen/ops/elu_meta.h>
#include <ATen/ops/gelu_backward_meta.h>
#include <ATen/ops/gelu_meta.h>
#include <ATen/ops/glu_backward_jvp_native.h>
#include <ATen/ops/glu_jvp_native.h>
#include <ATen/ops/glu_meta.h>
#include <ATen/ops/hardshrink_backward_meta.h>
#include <ATen/ops/hardshrink_meta.h>
#include <ATen/ops/hardsigmoid_backward_meta.h>
#include <ATen/ops/hardsigmoid_meta.h>
#include <ATen/ops/hardtanh_native.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/leaky_relu_backward_meta.h>
#include <ATen/ops/leaky_relu_meta.h>
#include <ATen/ops/logit_backward_meta.h>
#include <ATen/ops/mish_backward_native.h>
#include <ATen/ops/mish_meta.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/sigmoid_backward_meta.h>
#include <ATen/ops/sigmoid_meta.h>
#include <ATen/ops/silu_backward_meta.h>
#include <ATen/ops/silu_meta.h>
#include <ATen/ops/softplus_backward_meta.h>
#include <ATen/ops/softplus_meta.h>
#include <ATen/ops/softshrink_backward_meta.h>
#include <ATen/ops/softshrink_meta.h>
#include <ATen/ops/tanh_backward_meta.h>
#include <ATen/ops/threshold_backward_meta.h>
#include <ATen/ops/threshold_meta.h>

#include "backend/tensor.h"
#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using enum kernels::Dtypes;
using kernels::Elementwise;
using kernels::ElementwiseOptions;
using namespace at::meta;

ElementwiseOptions of(std::vector<std::string> inputs, std::vector<std::string> scalars = {}) {
  return {
      .inputs = std::move(inputs), .scalars = std::move(scalars), .dtypes = kFloats, .library = "lib/activation.glsl"};
}

struct ReluMeta : at::TensorIteratorBase {
  void meta(const Tensor& self) {
    TORCH_CHECK(self.scalar_type() != at::kBool, "Boolean inputs not supported for relu");
    build_borrowing_unary_op(maybe_get_output(), self);
  }
};

bool uses_tanh(std::string_view approximate) {
  return at::native::get_gelutype_enum(approximate) == at::native::GeluType::Tanh;
}

void gelu(at::TensorIteratorBase& iter, const Tensor& /*x*/, std::string_view approximate) {
  static const Elementwise exact("gelu", "gelu(x)", of({"x"}));
  static const Elementwise with_tanh("gelu_tanh", "gelu_tanh(x)", of({"x"}));
  (uses_tanh(approximate) ? with_tanh : exact)(iter);
}

void gelu_backward(at::TensorIteratorBase& iter, const Tensor& /*g*/, const Tensor& /*x*/,
                   std::string_view approximate) {
  static const Elementwise exact("gelu_backward", "g * gelu_slope(x)", of({"g", "x"}));
  static const Elementwise with_tanh("gelu_tanh_backward", "g * gelu_tanh_slope(x)", of({"g", "x"}));
  (uses_tanh(approximate) ? with_tanh : exact)(iter);
}

void elu_backward(at::TensorIteratorBase& iter, const Tensor& /*g*/, const Scalar& alpha, const Scalar& scale,
                  const Scalar& input_scale, bool is_result, const Tensor& /*x*/) {
  static const Elementwise from_input("elu_backward",
                                      "g * scale * (x <= 0 ? alpha * input_scale * exp(x * input_scale) : 1)",
                                      of({"g", "x"}, {"alpha", "scale", "input_scale"}));
  static const Elementwise from_result("elu_backward", "g * (y <= 0 ? input_scale * (y + alpha * scale) : scale)",
                                       of({"g", "y"}, {"alpha", "scale", "input_scale"}));
  (is_result ? from_result : from_input)(iter, alpha, scale, input_scale);
}

struct LogitMeta : at::TensorIteratorBase {
  void meta(const Tensor& self, std::optional<double> /*eps*/) {
    build_borrowing_unary_float_op(maybe_get_output(), self);
  }
};

// In these two kernels, a negative `eps` means none.
void logit(at::TensorIteratorBase& iter, const Tensor& /*x*/, std::optional<double> eps) {
  static const Elementwise kernel("logit", "logit(eps < 0 ? x : x < eps ? eps : minimum(x, 1 - eps))",
                                  of({"x"}, {"eps"}));
  kernel(iter, eps.value_or(-1));
}

void logit_backward(at::TensorIteratorBase& iter, const Tensor& /*g*/, const Tensor& /*x*/, std::optional<double> eps) {
  static const Elementwise kernel("logit_backward",
                                  "x < max(eps, 0) || x > 1 - max(eps, 0) ? (eps < 0 ? NAN : 0) : g / (x * (1 - x))",
                                  of({"g", "x"}, {"eps"}));
  kernel(iter, eps.value_or(-1));
}

// The CPU keeps a buffer for the backward pass. Recomputing is cheaper here, so it stays empty, as on CUDA.
std::tuple<Tensor&, Tensor&> log_sigmoid_out(const Tensor& x, Tensor& y, Tensor& buffer) {
  static const Elementwise kernel("log_sigmoid", "log_sigmoid(x)", of({"x"}));
  at::TensorIterator iter = at::TensorIterator::unary_op(y, x);
  kernel(iter);
  if (!y.defined()) y = iter.output();
  return {y, buffer};
}

std::tuple<Tensor, Tensor> log_sigmoid(const Tensor& x) {
  Tensor y;
  Tensor buffer = empty({0}, x.options());
  return log_sigmoid_out(x, y, buffer);
}

struct LogSigmoidBackwardMeta : BinaryMeta {
  void meta(const Tensor& g, const Tensor& x, const Tensor& /*buffer*/) { BinaryMeta::meta(g, x); }
};

struct HardtanhBackwardMeta : BinaryMeta {
  void meta(const Tensor& g, const Tensor& x, const Scalar& /*low*/, const Scalar& /*high*/) { BinaryMeta::meta(g, x); }
};

void prelu(at::TensorIterator& iter) {
  static const Elementwise kernel("prelu", "x > 0 ? x : weight * x", of({"x", "weight"}));
  kernel(iter);
}

void prelu_backward(at::TensorIterator& iter) {
  static const Elementwise kernel(
      "prelu_backward", "x_grad = x > 0 ? g : weight * g; weight_grad = x > 0 ? 0 : x * g;",
      {.inputs = {"x", "weight", "g"}, .outputs = {"x_grad", "weight_grad"}, .dtypes = kFloats});
  kernel(iter);
}

void mish_backward(at::TensorIterator& iter) {
  static const Elementwise kernel("mish_backward", "g * mish_slope(x)", of({"g", "x"}));
  kernel(iter);
}

Tensor& glu_backward_out(const Tensor& g, const Tensor& x, int64_t dim, Tensor& x_grad) {
  static const Elementwise kernel("glu_backward",
                                  "const T gate = sigmoid(b); a_grad = g * gate; b_grad = (1 - gate) * gate * g * a;",
                                  {.inputs = {"g", "a", "b"}, .outputs = {"a_grad", "b_grad"}, .dtypes = kFloats});
  TORCH_CHECK(x.dim() > 0, "glu does not support 0-dimensional tensors");
  const int64_t size = x.size(dim) / 2;
  TORCH_CHECK(x.size(dim) % 2 == 0, "Halving dimension must be even, but dimension ", dim, " is size ", x.size(dim));
  at::native::resize_output(x_grad, x.sizes());
  auto iter = at::TensorIteratorConfig()
                  .resize_outputs(false)
                  .add_owned_output(x_grad.narrow(dim, 0, size))
                  .add_owned_output(x_grad.narrow(dim, size, size))
                  .add_const_input(g)
                  .add_owned_const_input(x.narrow(dim, 0, size))
                  .add_owned_const_input(x.narrow(dim, size, size))
                  .build();
  kernel(iter);
  return x_grad;
}

Tensor glu_backward(const Tensor& g, const Tensor& x, int64_t dim) {
  Tensor x_grad = empty(x.sizes(), x.options());
  return glu_backward_out(g, x, dim, x_grad);
}

void glu_jvp(at::TensorIteratorBase& iter) {
  static const Elementwise kernel("glu_jvp", "da * sigmoid(b) + y * db * (1 - sigmoid(b))", of({"y", "b", "da", "db"}));
  kernel(iter);
}

// `slopes` receives what each element was multiplied by, for the backward pass.
Tensor& rrelu_out(const Tensor& x, Tensor& slopes, const Scalar& low, const Scalar& high, bool training,
                  std::optional<at::Generator> generator, Tensor& y) {
  if (!training) return at::leaky_relu_out(y, x, (low.toDouble() + high.toDouble()) / 2);
  TORCH_CHECK(x.sizes() == slopes.sizes(),
              "noise tensor shape must match self tensor shape. Got self.shape = ", x.sizes(),
              " noise.shape = ", slopes.sizes());
  slopes.uniform_(low.toDouble(), high.toDouble(), std::move(generator)).masked_fill_(x.gt(0), 1);
  return at::mul_out(y, x, slopes);
}

Tensor& rrelu_(Tensor& x, Tensor& slopes, const Scalar& low, const Scalar& high, bool training,
               std::optional<at::Generator> generator) {
  return rrelu_out(x, slopes, low, high, training, std::move(generator), x);
}

Tensor rrelu(const Tensor& x, Tensor& slopes, const Scalar& low, const Scalar& high, bool training,
             std::optional<at::Generator> generator) {
  Tensor y = empty(x.sizes(), x.options());
  return rrelu_out(x, slopes, low, high, training, std::move(generator), y);
}

void register_smooth(torch::Library& m) {
  unary<structured_sigmoid>(m, "sigmoid", "sigmoid(x)", kInexacts);
  binary<structured_sigmoid_backward>(m, "sigmoid_backward", "mul(a, conj(mul(sub(number(1), b), b)))", kInexacts);
  binary<structured_tanh_backward>(m, "tanh_backward", "mul(a, conj(sub(number(1), mul(b, b))))", kInexacts);
  pointwise<LogitMeta>(m, "logit", logit);
  pointwise<structured_logit_backward>(m, "logit_backward", logit_backward);
  m.impl("log_sigmoid_forward", log_sigmoid);
  m.impl("log_sigmoid_forward.output", log_sigmoid_out);
  pointwise<LogSigmoidBackwardMeta>(m, "log_sigmoid_backward", "g * sigmoid(-x)", of({"g", "x"}));

  pointwise<structured_gelu>(m, "gelu", gelu);
  pointwise<structured_gelu_backward>(m, "gelu_backward", gelu_backward);
  unary<structured_silu>(m, "silu", "mul(x, sigmoid(x))", kInexacts);
  pointwise<structured_silu_backward>(m, "silu_backward", "g * silu_slope(x)", of({"g", "x"}));
  pointwise<structured_mish>(m, "mish", "x * mish_gate(x)", of({"x"}));
  at::native::mish_backward_stub.set_privateuse1_dispatch_ptr(mish_backward);
  m.impl("mish_backward", at::native::mish_backward);
  pointwise<structured_glu>(m, "glu", "a * sigmoid(b)", of({"a", "b"}));
  m.impl("glu_backward", glu_backward);
  m.impl("glu_backward.grad_input", glu_backward_out);
  at::native::glu_jvp_stub.set_privateuse1_dispatch_ptr(glu_jvp);
  m.impl("glu_jvp", at::native::glu_jvp);
  m.impl("glu_backward_jvp", at::native::glu_backward_jvp);

  pointwise<structured_elu>(m, "elu", "scale * (x > 0 ? x : alpha * expm1(x * input_scale))",
                            of({"x"}, {"alpha", "scale", "input_scale"}));
  pointwise<structured_elu_backward>(m, "elu_backward", elu_backward);
  pointwise<structured_softplus>(m, "softplus", "x * beta > threshold ? x : softplus(x * beta) / beta",
                                 of({"x"}, {"beta", "threshold"}));
  pointwise<structured_softplus_backward>(m, "softplus_backward", "x * beta > threshold ? g : g * sigmoid(x * beta)",
                                          of({"g", "x"}, {"beta", "threshold"}));
}

void register_piecewise(torch::Library& m) {
  unary<ReluMeta>(m, "relu", "x < 0 ? T(0) : x", kReals);
  pointwise<structured_threshold>(
      m, "threshold", "x <= threshold ? value : same",
      {.inputs = {"x", "same"}, .scalars = {"threshold", "value"}, .dtypes = kIntegers | kFloats});
  pointwise<structured_threshold_backward>(
      m, "threshold_backward", "x <= threshold ? T(0) : g",
      {.inputs = {"x", "g"}, .scalars = {"threshold"}, .dtypes = kIntegers | kFloats});
  pointwise<structured_leaky_relu>(m, "leaky_relu", "x > 0 ? x : x * slope", of({"x"}, {"slope"}));
  pointwise<structured_leaky_relu_backward>(m, "leaky_relu_backward", "x > 0 ? g : g * slope",
                                            of({"x", "g"}, {"slope"}));
  m.impl("rrelu_with_noise", rrelu);
  m.impl("rrelu_with_noise_", rrelu_);
  m.impl("rrelu_with_noise.out", rrelu_out);
  at::native::prelu_stub.set_privateuse1_dispatch_ptr(prelu);
  at::native::prelu_backward_stub.set_privateuse1_dispatch_ptr(prelu_backward);
  m.impl("_prelu_kernel", at::native::_prelu_kernel);
  m.impl("_prelu_kernel_backward", at::native::_prelu_kernel_backward);

  m.impl("hardtanh", at::native::hardtanh);
  m.impl("hardtanh_", at::native::hardtanh_);
  m.impl("hardtanh.out", at::native::hardtanh_out);
  pointwise<HardtanhBackwardMeta>(m, "hardtanh_backward", "x <= low || x >= high ? 0 : g",
                                  of({"g", "x"}, {"low", "high"}));
  pointwise<structured_hardsigmoid>(m, "hardsigmoid", "hardsigmoid(x)", of({"x"}));
  pointwise<structured_hardsigmoid_backward>(m, "hardsigmoid_backward", "abs(x) < 3 ? g * T(1 / 6.0LF) : 0",
                                             of({"g", "x"}));
  pointwise<UnaryMeta>(m, "hardswish", "x * hardsigmoid(x)", of({"x"}));
  pointwise<BinaryMeta>(m, "hardswish_backward", "x <= -3 ? 0 : x < 3 ? g * (x * T(1 / 3.0LF) + 0.5) : g",
                        of({"g", "x"}));

  pointwise<structured_hardshrink>(m, "hardshrink", "abs(x) <= lambda ? 0 : x", of({"x"}, {"lambda"}));
  pointwise<structured_softshrink>(m, "softshrink", "abs(x) <= lambda ? 0 : x - copysign(lambda, x)",
                                   of({"x"}, {"lambda"}));
  pointwise<structured_hardshrink_backward>(m, "hardshrink_backward", "abs(x) <= lambda ? 0 : g",
                                            of({"g", "x"}, {"lambda"}));
  pointwise<structured_softshrink_backward>(m, "softshrink_backward", "abs(x) <= lambda ? 0 : g",
                                            of({"g", "x"}, {"lambda"}));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_smooth(m);
  register_piecewise(m);
}

}  // namespace torch_vk::ops
