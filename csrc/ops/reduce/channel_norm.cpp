// Batch norm, which instance norm also comes to, and group norm.
#include <ATen/OpMathType.h>
#include <ATen/native/Resize.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/dtypes.h"
#include "kernels/reduce/normalize.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::Channels;
using kernels::check_dtype;
using kernels::NormGradients;
using kernels::RunningStatistics;
using kernels::Statistics;
using Optional = const std::optional<Tensor>&;
using Triple = std::tuple<Tensor, Tensor, Tensor>;
using Mask = std::array<bool, 3>;

Tensor given(Optional tensor) { return tensor.value_or(Tensor()); }

at::MemoryFormat format_of(const Tensor& input) {
  return input.is_contiguous() ? at::MemoryFormat::Contiguous : input.suggest_memory_format();
}

Tensor empty_as(const Tensor& input) {
  return empty(input.sizes(), input.options().memory_format(input.suggest_memory_format()));
}

// As on other GPUs, the statistics of half types are float32.
Tensor empty_statistic(c10::IntArrayRef sizes, const Tensor& input) {
  return empty(sizes, input.options().dtype(at::toOpMathType(input.scalar_type())));
}

// Checks tensors that each hold `count` numbers, unless they are undefined.
void check_operands(const char* name, const Tensor& input, int64_t count, std::initializer_list<Tensor> operands) {
  check_dtype(name, input.scalar_type(), kFloats);
  for (const Tensor& operand : operands) {
    if (!operand.defined()) continue;
    check_same_device(name, {&input, &operand});
    TORCH_CHECK(operand.numel() == count, name, ": for an input of shape ", input.sizes(), " expected ", count,
                " elements in each parameter or statistic, but got one of shape ", operand.sizes());
    const at::ScalarType real = at::toOpMathType(input.scalar_type());
    TORCH_CHECK(operand.scalar_type() == input.scalar_type() || operand.scalar_type() == real, name,
                ": for an input of dtype ", input.scalar_type(), " expected parameters of dtype ", real, ", but got ",
                operand.scalar_type());
  }
}

Triple backward(const char* name, const Tensor& grad, const Tensor& input, std::optional<int64_t> groups,
                const Statistics& statistics, const Tensor& weight, bool measured, Mask wanted) {
  check_same_device(name, {&input, &grad});
  TORCH_CHECK(grad.sizes() == input.sizes(), name, ": the gradient's shape ", grad.sizes(),
              " differs from the input's shape ", input.sizes());
  const at::MemoryFormat format = format_of(input);
  const Tensor x = input.contiguous(format);
  const auto per_channel = [&](bool needed) {
    if (!needed) return Tensor();
    return weight.defined() ? empty(weight.sizes(), weight.options()) : empty_statistic(x.size(1), x);
  };
  const NormGradients gradients{wanted[0] ? empty_as(x) : Tensor(), per_channel(wanted[1]), per_channel(wanted[2])};
  kernels::normalize_channels_backward(Channels(x, groups), gradients, grad.to(x.scalar_type()).contiguous(format), x,
                                       statistics, weight, measured);
  return {gradients.input, gradients.weight, gradients.bias};
}

Triple batch_norm(const Tensor& input, Optional weight, Optional bias, Optional running_mean, Optional running_var,
                  bool training, double momentum, double eps) {
  const RunningStatistics running{given(running_mean), given(running_var), momentum};
  check_operands("batch_norm", input, input.size(1), {given(weight), given(bias), running.mean, running.variance});
  TORCH_CHECK_VALUE(running.mean.defined() == running.variance.defined(),
                    "running_mean and running_var must either both be None or neither be None");
  TORCH_CHECK(training || running.mean.defined(), "batch_norm: running_mean must be defined in evaluation mode");
  TORCH_CHECK(!training || input.numel() > 0,
              "batch_norm: input tensor must have at least one element, but got input_sizes = ", input.sizes());
  const Tensor x = input.contiguous(format_of(input));
  const Channels shape(x);
  const int64_t saved = training ? shape.channels : 0;
  const Statistics batch{.mean = empty_statistic(saved, x), .rstd = empty_statistic(saved, x), .eps = eps};
  if (training) kernels::measure_channels(shape, x, batch, running);
  Tensor out = empty_as(x);
  kernels::normalize_channels(
      shape, out, x, training ? batch : Statistics{.mean = running.mean, .variance = running.variance, .eps = eps},
      given(weight), given(bias));
  return {out, batch.mean, batch.rstd};
}

Triple batch_norm_legit(const Tensor& input, Optional weight, Optional bias, Tensor& running_mean, Tensor& running_var,
                        bool training, double momentum, double eps) {
  return batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps);
}

Triple batch_norm_no_stats(const Tensor& input, Optional weight, Optional bias, bool training, double momentum,
                           double eps) {
  return batch_norm(input, weight, bias, {}, {}, training, momentum, eps);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> batch_norm_with_update(const Tensor& input, Optional weight, Optional bias,
                                                                  Tensor& running_mean, Tensor& running_var,
                                                                  double momentum, double eps) {
  return std::tuple_cat(batch_norm(input, weight, bias, running_mean, running_var, /*training=*/true, momentum, eps),
                        std::tuple(empty({0}, input.options().dtype(at::kByte))));
}

// The `out=` form of an operator with three results.
template <class... Arguments>
auto out_form(Triple (*function)(Arguments...)) {
  return [function](Arguments... arguments, Tensor& out, Tensor& mean, Tensor& rstd) {
    const auto [new_out, new_mean, new_rstd] = function(arguments...);
    check_same_device("batch_norm", {&new_out, &out, &mean, &rstd});
    for (const auto& [target, source] : {std::tie(out, new_out), std::tie(mean, new_mean), std::tie(rstd, new_rstd)}) {
      at::native::resize_output(target, source.sizes());
      kernels::copy(target, source);
    }
    return std::tie(out, mean, rstd);
  };
}

std::tuple<Tensor&, Tensor&, Tensor&, Tensor&> batch_norm_with_update_out(const Tensor& input, Optional weight,
                                                                          Optional bias, Tensor& running_mean,
                                                                          Tensor& running_var, double momentum,
                                                                          double eps, Tensor& out, Tensor& mean,
                                                                          Tensor& rstd, Tensor& reserve) {
  return std::tuple_cat(out_form(batch_norm_legit)(input, weight, bias, running_mean, running_var, /*training=*/true,
                                                   momentum, eps, out, mean, rstd),
                        std::tie(reserve));
}

std::tuple<Tensor, Tensor> batch_norm_update_stats(const Tensor& input, Optional running_mean, Optional running_var,
                                                   double momentum) {
  const RunningStatistics running{given(running_mean), given(running_var), momentum};
  check_operands("batch_norm_update_stats", input, input.size(1), {running.mean, running.variance});
  const Tensor x = input.contiguous(format_of(input));
  const Statistics batch{.mean = empty_statistic(x.size(1), x), .variance = empty_statistic(x.size(1), x)};
  kernels::measure_channels(Channels(x), x, batch, running);
  return {batch.mean, batch.variance};
}

Triple batch_norm_backward(const Tensor& grad, const Tensor& input, Optional weight, Optional running_mean,
                           Optional running_var, Optional mean, Optional rstd, bool training, double eps, Mask wanted) {
  const char* name = "batch_norm_backward";
  const Tensor centre = given(training ? mean : running_mean);
  const Tensor spread = given(training ? rstd : running_var);
  TORCH_CHECK(centre.defined() && spread.defined(), name, ": expected the ", training ? "saved" : "running",
              " statistics, but got None");
  check_operands(name, input, input.size(1), {given(weight), centre, spread});
  Statistics statistics{.mean = centre, .eps = eps};
  (training ? statistics.rstd : statistics.variance) = spread;
  return backward(name, grad, input, std::nullopt, statistics, given(weight), training, wanted);
}

Triple batch_norm_backward_with_reserve(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                        Optional running_mean, Optional running_var, Optional mean, Optional rstd,
                                        bool training, double eps, Mask wanted, const Tensor& /*reserve*/) {
  return batch_norm_backward(grad, input, weight, running_mean, running_var, mean, rstd, training, eps, wanted);
}

void check_groups(const Tensor& input, int64_t samples, int64_t channels, int64_t pixels, int64_t groups) {
  TORCH_CHECK(input.dim() >= 2 && input.size(0) == samples && input.size(1) == channels &&
                  input.numel() == samples * channels * pixels,
              "group_norm: an input of shape ", input.sizes(), " does not have ", samples, " samples of ", channels,
              " channels and ", pixels, " elements");
  TORCH_CHECK(groups > 0 && channels % groups == 0,
              "group_norm: Expected number of channels in input to be divisible by num_groups, but got input of shape ",
              input.sizes(), " and num_groups=", groups);
}

Triple group_norm(const Tensor& input, Optional weight, Optional bias, int64_t samples, int64_t channels,
                  int64_t pixels, int64_t groups, double eps) {
  check_groups(input, samples, channels, pixels, groups);
  check_operands("group_norm", input, channels, {given(weight), given(bias)});
  const Tensor x = input.contiguous(format_of(input));
  const Channels shape(x, groups);
  const Statistics statistics{
      .mean = empty_statistic({samples, groups}, x), .rstd = empty_statistic({samples, groups}, x), .eps = eps};
  Tensor out = empty_as(x);
  kernels::measure_channels(shape, x, statistics);
  kernels::normalize_channels(shape, out, x, statistics, given(weight), given(bias));
  return {out, statistics.mean, statistics.rstd};
}

Triple group_norm_backward(const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& rstd,
                           Optional weight, int64_t samples, int64_t channels, int64_t pixels, int64_t groups,
                           Mask wanted) {
  const char* name = "group_norm_backward";
  check_groups(input, samples, channels, pixels, groups);
  check_operands(name, input, channels, {given(weight)});
  check_operands(name, input, samples * groups, {mean, rstd});
  return backward(name, grad, input, groups, {.mean = mean, .rstd = rstd}, given(weight), /*measured=*/true, wanted);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("native_batch_norm", batch_norm);
  m.impl("native_batch_norm.out", out_form(batch_norm));
  m.impl("_native_batch_norm_legit", batch_norm_legit);
  m.impl("_native_batch_norm_legit.out", out_form(batch_norm_legit));
  m.impl("_native_batch_norm_legit.no_stats", batch_norm_no_stats);
  m.impl("_native_batch_norm_legit.no_stats_out", out_form(batch_norm_no_stats));
  m.impl("_batch_norm_with_update", batch_norm_with_update);
  m.impl("_batch_norm_with_update.out", batch_norm_with_update_out);
  m.impl("batch_norm_update_stats", batch_norm_update_stats);
  m.impl("native_batch_norm_backward", batch_norm_backward);
  m.impl("batch_norm_backward", batch_norm_backward_with_reserve);
  m.impl("native_group_norm", group_norm);
  m.impl("native_group_norm_backward", group_norm_backward);
}

}  // namespace torch_vk::ops
