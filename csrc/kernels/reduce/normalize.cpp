#include "kernels/reduce/normalize.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/launch/offsets.h"
#include "kernels/reduce/reduce.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;

// Accesses that one thread makes, all in flight at once. Mirrors normalize.glsl.
constexpr int64_t kSteps = 4;

// Those that do not depend on the width of an offset.
struct Arguments {
  Address x, grad, result, mean, rstd, variance, weight, bias, sums, dots;
  ScalarBits eps, share;
};

// The operands of the affine map. With `grad` it gives the input's gradient, from the `sums` and `dots` of each
// statistic.
struct Affine {
  Tensor out, x, grad;
  Statistics statistics;
  Tensor weight, bias, sums, dots;
};

c10::ScalarType real_dtype(const Tensor& input) { return at::toOpMathType(input.scalar_type()); }

void apply_affine(const Channels& shape, Affine call) {
  static const Kernel kernel("normalize", "reduce/normalize.glsl");
  auto& [mean, rstd, variance, eps] = call.statistics;
  for (Tensor* small : {&mean, &rstd, &variance, &call.weight, &call.bias}) {
    if (small->defined() && !small->is_contiguous()) *small = small->contiguous();
  }
  const int64_t count = call.x.numel();
  if (count == 0) return;

  int64_t width = 16 / call.x.element_size();
  for (const Tensor* large : {&call.out, &call.x, &call.grad}) {
    if (large->defined() && !is_aligned(large->const_data_ptr(), 16)) width = 1;
  }
  if (shape.last ? shape.channels % width != 0 : shape.pixels < width) width = 1;

  Launch launch(call.x.device());
  const int64_t threads = launch.threads();
  Grid grid{.y = ceil_div(count, threads * width * kSteps)};
  int64_t lanes = 1;
  int64_t pixels = shape.pixels;
  if (shape.last) {
    // Equal tiles of channels, none with more than a group has threads.
    const int64_t tiles = ceil_div(shape.channels, threads);
    lanes = ceil_div(shape.channels / width, tiles);
    if (!shape.per_sample) pixels *= shape.samples;
    grid = {tiles, ceil_div(pixels, threads / lanes * kSteps), shape.per_sample ? shape.samples : 1};
  }

  const c10::ScalarType real = real_dtype(call.x);
  const auto dtype = [&](const Tensor& tensor) { return tensor.defined() ? tensor.scalar_type() : real; };
  const Offsets offsets(count);
  ArgumentPack arguments;
  arguments.add(Arguments{.x = launch.read(call.x),
                          .grad = launch.read(call.grad),
                          .result = launch.write(call.out),
                          .mean = launch.read(mean),
                          .rstd = launch.read(rstd),
                          .variance = launch.read(variance),
                          .weight = launch.read(call.weight),
                          .bias = launch.read(call.bias),
                          .sums = launch.read(call.sums),
                          .dots = launch.read(call.dots),
                          .eps = scalar_bits(eps, real),
                          .share = scalar_bits(1.0 / static_cast<double>(shape.population()), real)});
  offsets.add(arguments, {count, shape.per_sample ? shape.channels / shape.group_size : 0, grid.y});
  offsets.add_divisors(arguments, {shape.channels, pixels, shape.group_size, lanes});
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Common", real},
                      {"Data", call.x.scalar_type()},
                      {"Mean", dtype(mean)},
                      {"Rstd", dtype(rstd)},
                      {"Variance", dtype(variance)},
                      {"Weight", dtype(call.weight)},
                      {"Bias", dtype(call.bias)},
                      {"BACKWARD", call.grad.defined()},
                      {"CHANNELS_LAST", shape.last},
                      {"WIDTH", width},
                      {"RAGGED", !shape.last && shape.pixels % width != 0},
                      offsets.define()}},
         grid, arguments);
}

// A reduction to the mean and variance. `step` takes in the `inputs`.
Reduce moments(const std::string& name, std::vector<std::string> inputs, const std::string& step) {
  return {name,
          {.inputs = std::move(inputs),
           .outputs = {"means", "rstds", "variances", "running_means", "running_variances"},
           .scalars = {"eps", "momentum"},
           .state = {"T count", "T mean", "T squares"},
           .identity = "0, 0, 0",
           .step = step,
           .combine = "s = pool(s, t);",
           .finish = R"(put(means, s.mean);
                        put(variances, s.squares / s.count);
                        put(rstds, inversesqrt(s.squares / s.count + eps));
                        put(running_means, momentum * s.mean + (1 - momentum) * get(running_means, 0));
                        const T unbiased = s.squares / (s.count - 1);
                        put(running_variances, momentum * unbiased + (1 - momentum) * get(running_variances, 0));)",
           .dtypes = kFloats,
           .library = "lib/moments.glsl"}};
}

// All but the channel, and but the sample too where statistics are each sample's own.
DimMask within_channel(const Channels& shape) { return DimMask().flip().reset(1).set(0, !shape.per_sample); }

// The last dimension of [samples, groups, channels of a group].
Tensor by_group(const Channels& shape, const Tensor& tensor, int64_t pixels = 1) {
  return tensor.view({shape.samples, shape.channels / shape.group_size, shape.group_size * pixels});
}
constexpr DimMask kWithinGroup = 0b100;

}  // namespace

Channels::Channels(const Tensor& input, std::optional<int64_t> groups)
    : samples(input.size(0)),
      channels(input.size(1)),
      pixels(c10::multiply_integers(input.sizes().slice(2))),
      last(pixels == 1 || !input.is_contiguous()),
      per_sample(groups.has_value()),
      group_size(groups ? std::max<int64_t>(channels / *groups, 1) : 1) {}

void measure_channels(const Channels& shape, const Tensor& input, const Statistics& statistics,
                      const RunningStatistics& running) {
  static const Reduce of_elements = moments("moments", {"x"}, "add_sample(s, x);");
  static const Reduce of_moments =
      moments("pooled_moments", {"mean", "variance"}, "s = pool(s, State(1, mean, variance));");
  const auto measure = [&](const Reduce& kernel, c10::ArrayRef<Tensor> inputs, DimMask dims, const Statistics& out) {
    kernel({.inputs = inputs,
            .dims = dims,
            .dtype = real_dtype(input),
            .outputs = {out.mean, out.rstd, out.variance, running.mean, running.variance},
            .scalars = {out.eps, running.momentum}});
  };
  if (shape.group_size == 1) return measure(of_elements, input, within_channel(shape), statistics);
  if (input.is_contiguous()) {
    return measure(of_elements, by_group(shape, input, shape.pixels), kWithinGroup, statistics);
  }
  // A group's channels are too few to read at once, so each channel is measured first.
  const auto scratch = [&] { return empty({shape.samples, shape.channels}, input.options().dtype(real_dtype(input))); };
  const Statistics each{.mean = scratch(), .variance = scratch()};
  measure(of_elements, input, within_channel(shape), each);
  measure(of_moments, {by_group(shape, each.mean), by_group(shape, each.variance)}, kWithinGroup, statistics);
}

void normalize_channels(const Channels& shape, const Tensor& out, const Tensor& input, const Statistics& statistics,
                        const Tensor& weight, const Tensor& bias) {
  apply_affine(shape, {.out = out, .x = input, .statistics = statistics, .weight = weight, .bias = bias});
}

void normalize_channels_backward(const Channels& shape, const NormGradients& gradients, const Tensor& grad,
                                 const Tensor& input, const Statistics& statistics, const Tensor& weight,
                                 bool measured) {
  // Sums of the gradient, and of its product with the normalized input, both plain and times the weight.
  static const Reduce sum_channels(
      "normalize_sums",
      {.inputs = {"x", "grad"},
       .parameters = {"means", "rstds", "variances", "weights"},
       .outputs = {"sums", "dots", "weighted_sums", "weighted_dots"},
       .scalars = {"eps"},
       .divisors = {"group_size", "channels"},
       .state = {"T sum", "T dot", "T mean"},
       .identity = "0, 0, get_at(means, quotient(position, args.group_size), 0)",
       .step = "s.sum += grad; s.dot += grad * (x - s.mean);",
       .combine = "s.sum += t.sum; s.dot += t.dot;",
       .finish = R"(s.dot *= get_at(rstds, quotient(position, args.group_size), inversesqrt(get(variances, 1) + eps));
                    Offset rest = position;
                    const T weight = get_at(weights, split(rest, args.channels), 1);
                    put(sums, s.sum);
                    put(dots, s.dot);
                    put(weighted_sums, s.sum * weight);
                    put(weighted_dots, s.dot * weight);)",
       .dtypes = kFloats});
  const auto scratch = [&](bool needed, int64_t size) {
    return needed ? empty({shape.per_sample ? shape.samples : 1, size}, input.options().dtype(real_dtype(input)))
                  : Tensor();
  };
  const auto per_sample = [&](const Tensor& total) {
    return shape.per_sample ? scratch(total.defined(), shape.channels) : total;
  };
  const bool through_statistics = measured && gradients.input.defined();
  const Tensor sums = per_sample(gradients.bias);
  const Tensor dots = per_sample(gradients.weight);
  Tensor weighted_sums = scratch(through_statistics, shape.channels);
  Tensor weighted_dots = scratch(through_statistics, shape.channels);
  if (through_statistics || sums.defined() || dots.defined()) {
    sum_channels({.inputs = {input, grad},
                  .dims = within_channel(shape),
                  .dtype = real_dtype(input),
                  .parameters = {statistics.mean, statistics.rstd, statistics.variance, weight},
                  .outputs = {sums, dots, weighted_sums, weighted_dots},
                  .scalars = statistics.eps,
                  .divisors = {shape.group_size, shape.channels}});
  }
  if (shape.per_sample && sums.defined()) sum(gradients.bias, sums, 0);
  if (shape.per_sample && dots.defined()) sum(gradients.weight, dots, 0);
  if (!gradients.input.defined()) return;
  if (!measured) {
    const Statistics scale_only{.rstd = statistics.rstd, .variance = statistics.variance, .eps = statistics.eps};
    return apply_affine(shape, {.out = gradients.input, .x = grad, .statistics = scale_only, .weight = weight});
  }
  if (shape.group_size > 1) {
    for (Tensor* terms : {&weighted_sums, &weighted_dots}) {
      const Tensor of_channels = std::exchange(*terms, scratch(true, shape.channels / shape.group_size));
      sum(*terms, by_group(shape, of_channels), 2);
    }
  }
  apply_affine(shape, {.out = gradients.input,
                       .x = input,
                       .grad = grad,
                       .statistics = statistics,
                       .weight = weight,
                       .sums = weighted_sums,
                       .dots = weighted_dots});
}

}  // namespace torch_vk::kernels
