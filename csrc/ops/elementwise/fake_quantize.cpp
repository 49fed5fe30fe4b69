// Rounding to a quantized grid without leaving floating point, for quantization-aware training.
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/launch/assertion.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::Elementwise;
using Masked = std::tuple<Tensor, Tensor>;  // The result, and where it was not clamped.
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

// Both tensors broadcast to the input.
struct Levels {
  Tensor scale;
  Tensor zero_point;
  int64_t low;
  int64_t high;
};

Levels per_tensor(const Tensor& self, const Tensor& scale, const Tensor& zero_point, int64_t low, int64_t high) {
  TORCH_CHECK(scale.numel() == 1 && zero_point.numel() == 1, "fake_quantize: expected one scale and one zero point, ",
              "but got ", scale.numel(), " and ", zero_point.numel());
  return {scale.squeeze().to(self.device()), zero_point.squeeze().to(self.device()), low, high};
}

Levels per_channel(const Tensor& self, const Tensor& scale, const Tensor& zero_point, int64_t axis, int64_t low,
                   int64_t high) {
  TORCH_CHECK(axis >= 0 && axis < self.dim(), "`axis` must be between 0 and number of dimensions of input");
  TORCH_CHECK(scale.dim() == 1 && scale.sizes() == zero_point.sizes() && scale.numel() == self.size(axis),
              "fake_quantize: expected vectors of ", self.size(axis), " scales and zero points, but got shapes ",
              scale.sizes(), " and ", zero_point.sizes());
  at::DimVector sizes(self.dim(), 1);
  sizes[axis] = scale.numel();
  return {scale.view(sizes), zero_point.view(sizes), low, high};
}

// A learned zero point is a float, of which the forward pass uses the nearest level.
Levels with_whole_zero_point(Levels levels) {
  levels.zero_point = levels.zero_point.round().clamp_(levels.low, levels.high).to(at::kInt);
  return levels;
}

at::TensorIterator iterate(std::initializer_list<Tensor> outputs, std::initializer_list<Tensor> inputs) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).resize_outputs(false).allow_cpu_scalars(true);
  for (const Tensor& output : outputs) config.add_owned_output(output);
  for (const Tensor& input : inputs) config.add_owned_const_input(input);
  return config.build();
}

Tensor like(const Tensor& self, at::ScalarType dtype) { return empty(self.sizes(), self.options().dtype(dtype)); }

Masked quantize(const Tensor& self, const Levels& levels, const Tensor& enabled = at::ones({}, at::kLong)) {
  static const Elementwise kernel("fake_quantize", R"(
      const T zero = T(zero_point);
      precise T scaled = x * T(reciprocal(float(scale)));
      const T level = Input2Kind == KIND_FLOAT ? roundEven(scaled + zero) : roundEven(scaled) + zero;
      y = enabled == 0 ? x : ((level > low ? min(level, high) : low) - zero) * T(scale);
      inside = int(enabled == 0 || level >= low && level <= high);)",
                                  {.inputs = {"x", "scale", "zero_point", "enabled"},
                                   .scalars = {"low", "high"},
                                   .outputs = {"y", "inside"},
                                   .dtypes = kFloats,
                                   .keep_dtypes = true});
  TORCH_CHECK(levels.low <= levels.high, "`quant_min` should be less than or equal to `quant_max`.");
  const Tensor out = like(self, self.scalar_type());
  const Tensor inside = like(self, at::kBool);
  at::TensorIterator iter = iterate({out, inside}, {self, levels.scale, levels.zero_point, enabled.squeeze()});
  kernel(iter, levels.low, levels.high);
  return {out, inside};
}

constexpr const char* kZeroPointRange = "`zero_point` must be between `quant_min` and `quant_max`.";

Masked by_numbers(const Tensor& self, double scale, int64_t zero_point, int64_t low, int64_t high) {
  TORCH_CHECK(low > high || (zero_point >= low && zero_point <= high), kZeroPointRange);
  return quantize(self, {at::full({}, scale, self.options().dtype(at::kFloat)),
                         at::full({}, zero_point, self.options().dtype(at::kLong)), low, high});
}

Masked by_tensors(const Tensor& self, const Tensor& scale, const Tensor& zero_point, const Tensor& enabled, int64_t low,
                  int64_t high) {
  return quantize(self, per_tensor(self, scale, zero_point.to(at::kInt), low, high), enabled);
}

Masked by_channel(const Tensor& self, const Tensor& scale, const Tensor& zero_point, int64_t axis, int64_t low,
                  int64_t high) {
  Masked result = quantize(self, per_channel(self, scale, zero_point, axis, low, high));
  if (!zero_point.is_floating_point())
    kernels::assert_async(zero_point.clamp(low, high).eq(zero_point).all(), kZeroPointRange);
  return result;
}

// The straight-through estimator, with the grid's gradients as in Esser et al., "Learned step size quantization", 2020.
Gradients learn(const Tensor& grad, const Tensor& self, const Levels& learned, double factor) {
  static const Elementwise kernel("fake_quantize_backward", R"(
      precise T scaled = T(x) * reciprocal(T(scale));
      const T level = roundEven(scaled) + T(zero_point);
      const bool inside = level >= low && level <= high;
      const T steps = clamp(level, low, high) - T(zero_point);
      scale_grad = T(g) * factor * (inside ? steps - scaled : steps);
      zero_point_grad = inside ? 0 : -T(g) * factor * T(scale);
      x_grad = inside ? g : 0;)",
                                  {.inputs = {"g", "x", "scale", "zero_point"},
                                   .scalars = {"low", "high", "factor"},
                                   .outputs = {"scale_grad", "zero_point_grad", "x_grad"},
                                   .keep_dtypes = true});
  const Levels levels = with_whole_zero_point(learned);
  const Tensor scale_grad = like(self, at::kFloat);
  const Tensor zero_point_grad = like(self, at::kFloat);
  const Tensor self_grad = like(self, grad.scalar_type());
  auto iter = iterate({scale_grad, zero_point_grad, self_grad}, {grad, self, levels.scale, levels.zero_point});
  kernel(iter, levels.low, levels.high, factor);
  const auto total = [&](const Tensor& terms) { return terms.sum_to_size(levels.scale.sizes()).view(-1); };
  return {self_grad, total(scale_grad), total(zero_point_grad)};
}

// Moves the running range towards the input's, fits the grid to it, and quantizes. No switch is read on the host.
Masked observe_and_quantize(const Tensor& self, const Tensor& observing, const Tensor& quantizing, Tensor& lowest,
                            Tensor& highest, Tensor& scale, Tensor& zero_point, double weight, int64_t low,
                            int64_t high, int64_t axis, bool by_channels, bool symmetric) {
  static const Elementwise average(
      "observe", "on == 0 ? running : isinf(running) ? T(seen) : running + weight * (T(seen) - running)",
      {.inputs = {"running", "seen", "on"}, .scalars = {"weight"}, .dtypes = kFloats, .keep_dtypes = true});
  static const Elementwise fit("choose_qparams", R"(
      const T below = min(T(lowest), 0), above = max(T(highest), 0), side = floor((high - low) / 2);
      const bool centered = symmetric != 0 && below < 0 && above > 0;
      T step = centered ? max(div(-below, side + 1), div(above, side)) : div(above - below, high - low);
      if (step == 0 || isinf(1 / step)) step = 0.1;
      const T zero = centered ? (low + high) / 2 : clamp(low - div(below, step), low, high);
      scale = on == 0 ? old_scale : step;
      zero_point = on == 0 ? old_zero_point : Output1Value(roundEven(zero));)",
                               {.inputs = {"lowest", "highest", "old_scale", "old_zero_point", "on"},
                                .scalars = {"low", "high", "symmetric"},
                                .outputs = {"scale", "zero_point"},
                                .dtypes = kFloats,
                                .keep_dtypes = true});
  const Tensor rows = by_channels ? self.movedim(axis, 0).reshape({self.size(axis), -1}) : self.reshape({1, -1});
  if (by_channels && lowest.numel() == 0) {
    lowest.resize_(rows.size(0)).fill_(INFINITY);
    highest.resize_(rows.size(0)).fill_(-INFINITY);
    scale.resize_(rows.size(0)).fill_(1);
    zero_point.resize_(rows.size(0)).zero_();
  }
  const auto [smallest, largest] = rows.aminmax(1);
  for (const auto& [running, seen] : {std::pair(lowest, smallest), std::pair(highest, largest)}) {
    at::TensorIterator iter = iterate({running}, {running, seen.view(running.sizes()), observing.squeeze()});
    average(iter, weight);
  }
  auto iter = iterate({scale, zero_point}, {lowest, highest, scale, zero_point, quantizing.squeeze()});
  fit(iter, low, high, symmetric);
  const Levels levels = by_channels ? per_channel(self, scale, zero_point, axis, low, high)
                                    : per_tensor(self, scale, zero_point, low, high);
  return quantize(self, levels, quantizing);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("fake_quantize_per_tensor_affine_cachemask", by_numbers);
  m.impl("_fake_quantize_per_tensor_affine_cachemask_tensor_qparams", by_tensors);
  m.impl("fake_quantize_per_channel_affine_cachemask", by_channel);
  m.impl("_fused_moving_avg_obs_fq_helper", observe_and_quantize);
  m.impl("dequantize.self", [](const Tensor& self) { return self.to(at::kFloat); });

  using In = const Tensor&;
  m.impl("_fake_quantize_learnable_per_tensor_affine",
         [](In self, In scale, In zero_point, int64_t low, int64_t high, double /*factor*/) {
           return std::get<0>(quantize(self, with_whole_zero_point(per_tensor(self, scale, zero_point, low, high))));
         });
  m.impl("_fake_quantize_learnable_per_tensor_affine_backward",
         [](In grad, In self, In scale, In zero_point, int64_t low, int64_t high, double factor) {
           return learn(grad, self, per_tensor(self, scale, zero_point, low, high), factor);
         });
  m.impl("_fake_quantize_learnable_per_channel_affine",
         [](In self, In scale, In zero_point, int64_t axis, int64_t low, int64_t high, double /*factor*/) {
           const Levels levels = per_channel(self, scale, zero_point, axis, low, high);
           return std::get<0>(quantize(self, with_whole_zero_point(levels)));
         });
  m.impl("_fake_quantize_learnable_per_channel_affine_backward",
         [](In grad, In self, In scale, In zero_point, int64_t axis, int64_t low, int64_t high, double factor) {
           return learn(grad, self, per_channel(self, scale, zero_point, axis, low, high), factor);
         });
}

}  // namespace torch_vk::ops
