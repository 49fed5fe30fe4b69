// Layer norm and RMS norm.
#include <ATen/OpMathType.h>
#include <ATen/native/layer_norm.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/reduce/reduce.h"
#include "kernels/reduce/rowwise.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::fold;
using kernels::Reduce;
using kernels::Rows;
using kernels::Rowwise;
using kernels::RowwiseCall;
using Optional = const std::optional<Tensor>&;

Tensor given(Optional tensor) { return tensor.value_or(Tensor()); }

Rows checked_rows(const char* name, const Tensor& input, IntArrayRef shape, const Tensor& weight, const Tensor& bias) {
  check_same_device(name, {&input, &weight, &bias});
  const auto [rows, length] = at::native::_check_layer_norm_inputs(input, shape, weight, bias);
  return {.outer = rows, .length = length};
}

// Fills in the call's outputs, and runs it. As on other GPUs, the statistics of half types are float32.
void forward(const Rowwise& kernel, RowwiseCall& call, IntArrayRef shape, bool centered) {
  at::DimVector sizes(call.x.sizes());
  std::fill_n(sizes.rbegin(), shape.size(), 1);
  const at::TensorOptions options = call.x.options().dtype(at::toOpMathType(call.x.scalar_type()));
  call.out = empty(call.x.sizes(), call.x.options());
  call.rstd = empty(sizes, options);
  if (centered) call.mean = empty(sizes, options);
  if (call.rows.length == 0) {
    kernels::fill(call.rstd, std::numeric_limits<double>::quiet_NaN());
    if (centered) kernels::fill(call.mean, 0);
  }
  kernel(call);
}

// The saved statistic as the kernels read it: one contiguous column, in the dtype to compute in.
Tensor as_column(const char* name, const Tensor& statistic, const Tensor& input, int64_t rows) {
  check_same_device(name, {&input, &statistic});
  TORCH_CHECK(statistic.numel() == rows, name, ": expected a statistic for each of ", rows, " rows, but got shape ",
              statistic.sizes());
  return statistic.to(at::toOpMathType(input.scalar_type())).contiguous();
}

// Sums over the rows. Without a mean in `call` there is no bias either.
void parameter_gradients(const RowwiseCall& call, const Tensor& grad_weight, const Tensor& grad_bias) {
  static const Reduce centered("layer_norm_parameters", {.inputs = {"x", "grad", "rstd", "mean"},
                                                         .outputs = {"grad_weight", "grad_bias"},
                                                         .state = {"T dot", "T sum"},
                                                         .identity = "0, 0",
                                                         .step = "s.dot += grad * (x - mean) * rstd; s.sum += grad;",
                                                         .combine = "s.dot += t.dot; s.sum += t.sum;",
                                                         .finish = "put(grad_weight, s.dot); put(grad_bias, s.sum);"});
  static const Reduce uncentered("rms_norm_parameters",
                                 fold("0", "grad * x * rstd", "a + b", "value", {.inputs = {"x", "grad", "rstd"}}));
  const std::array sizes{call.rows.outer, call.rows.length};
  const auto repeated = [&](const Tensor& statistic) { return statistic.as_strided(sizes, {1, 0}); };
  const Tensor x = call.x.reshape(sizes);
  const Tensor grad = call.y.reshape(sizes);
  const at::ScalarType real = call.rstd.scalar_type();
  if (call.mean.defined()) {
    centered({.inputs = {x, grad, repeated(call.rstd), repeated(call.mean)},
              .dims = 0b1,
              .dtype = real,
              .outputs = {grad_weight, grad_bias}});
  } else {
    uncentered({.inputs = {x, grad, repeated(call.rstd)}, .dims = 0b1, .dtype = real, .outputs = grad_weight});
  }
}

std::tuple<Tensor, Tensor, Tensor> backward(const char* name, const Rowwise& kernel, const Tensor& grad,
                                            const Tensor& input, IntArrayRef shape, const Tensor& mean,
                                            const Tensor& rstd, const Tensor& weight, const Tensor& bias,
                                            std::array<bool, 3> wanted) {
  check_same_device(name, {&input, &grad});
  check_dtype(name, input.scalar_type(), kFloats);
  TORCH_CHECK(grad.sizes() == input.sizes(), name, ": the gradient's shape ", grad.sizes(),
              " differs from the input's shape ", input.sizes());
  const Rows rows = checked_rows(name, input, shape, weight, bias);
  const auto like = [](const Tensor& tensor, bool needed) {
    return needed && tensor.defined() ? empty(tensor.sizes(), tensor.options()) : Tensor();
  };
  const RowwiseCall call{.rows = rows,
                         .x = input.contiguous(),
                         .y = grad.contiguous(),
                         .out = like(input, wanted[0]),
                         .weight = weight,
                         .mean = mean.defined() ? as_column(name, mean, input, rows.outer) : mean,
                         .rstd = as_column(name, rstd, input, rows.outer)};
  const Tensor grad_weight = like(weight, wanted[1]);
  const Tensor grad_bias = like(bias, wanted[2]);
  const bool has_parameters = grad_weight.defined() || grad_bias.defined();
  if (!(call.out.defined() && has_parameters && kernel.try_with_column_sums(call, grad_weight, grad_bias))) {
    if (call.out.defined()) kernel(call);
    if (has_parameters) parameter_gradients(call, grad_weight, grad_bias);
  }
  return {call.out, grad_weight, grad_bias};
}

std::tuple<Tensor, Tensor, Tensor> layer_norm(const Tensor& input, IntArrayRef shape, Optional weight, Optional bias,
                                              double eps) {
  static const Rowwise kernel("layer_norm", "reduce/rowwise_layer_norm.glsl", "CENTER");
  RowwiseCall call{.x = input, .weight = given(weight), .bias = given(bias), .eps = eps};
  call.rows = checked_rows("layer_norm", input, shape, call.weight, call.bias);
  forward(kernel, call, shape, /*centered=*/true);
  return {call.out, call.mean, call.rstd};
}

std::tuple<Tensor, Tensor, Tensor> layer_norm_backward(const Tensor& grad, const Tensor& input, IntArrayRef shape,
                                                       const Tensor& mean, const Tensor& rstd, Optional weight,
                                                       Optional bias, std::array<bool, 3> wanted) {
  static const Rowwise kernel("layer_norm_backward", "reduce/rowwise_layer_norm_backward.glsl", "CENTER",
                              /*reduces_y=*/true);
  return backward("layer_norm_backward", kernel, grad, input, shape, mean, rstd, given(weight), given(bias), wanted);
}

std::tuple<Tensor, Tensor> rms_norm(const Tensor& input, IntArrayRef shape, Optional weight,
                                    std::optional<double> eps) {
  static const Rowwise kernel("rms_norm", "reduce/rowwise_layer_norm.glsl", "RMS");
  const double least = input.scalar_type() == at::kDouble ? std::numeric_limits<double>::epsilon()
                                                          : std::numeric_limits<float>::epsilon();
  RowwiseCall call{.x = input, .weight = given(weight), .eps = eps.value_or(least)};
  call.rows = checked_rows("rms_norm", input, shape, call.weight, {});
  forward(kernel, call, shape, /*centered=*/false);
  return {call.out, call.rstd};
}

std::tuple<Tensor, Tensor> rms_norm_backward(const Tensor& grad, const Tensor& input, IntArrayRef shape,
                                             const Tensor& rstd, Optional weight, std::array<bool, 2> wanted) {
  static const Rowwise kernel("rms_norm_backward", "reduce/rowwise_layer_norm_backward.glsl", "RMS",
                              /*reduces_y=*/true);
  const auto gradients =
      backward("rms_norm_backward", kernel, grad, input, shape, {}, rstd, given(weight), {}, {wanted[0], wanted[1]});
  return {std::get<0>(gradients), std::get<1>(gradients)};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_layer_norm", layer_norm);
  m.impl("native_layer_norm_backward", layer_norm_backward);
  m.impl("_fused_rms_norm", rms_norm);
  m.impl("_fused_rms_norm_backward", rms_norm_backward);
}

}  // namespace torch_vk::ops
