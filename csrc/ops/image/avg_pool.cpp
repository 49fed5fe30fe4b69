// Average pooling, with sliding and adaptive windows. A box's mean is a mean along each axis, so this is resampling.
#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/avg_pool2d_meta.h>
#include <ATen/ops/avg_pool3d_backward_meta.h>
#include <ATen/ops/avg_pool3d_meta.h>
#include <ATen/ops/tensor.h>

#include "kernels/image/pool_window.h"
#include "kernels/image/resample.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using kernels::Direction;
using kernels::PoolWindow;
using enum kernels::Dtypes;
using kernels::check_dtype;

// A rule for `axis_map`.
struct Average {
  bool operator==(const Average&) const = default;

  int64_t begin(int64_t i) const { return std::max<int64_t>(window.begin(i), 0); }
  int64_t end(int64_t i) const { return std::min(window.end(i), input_size); }
  int64_t count(int64_t i) const {
    const int64_t padded = std::min(window.end(i), input_size + window.padding) - window.begin(i);
    return divisor.value_or(counts_padding ? padded : end(i) - begin(i));
  }

  std::vector<kernels::Tap> taps() const {
    std::vector<kernels::Tap> taps;
    for (int64_t i = 0; i < output_size; ++i) {
      const double weight = 1 / static_cast<double>(count(i));
      for (int64_t j = begin(i); j < end(i); ++j) taps.push_back({.target = i, .source = j, .weight = weight});
    }
    return taps;
  }

  int64_t input_size;
  int64_t output_size;
  PoolWindow window;
  bool counts_padding = false;
  std::optional<int64_t> divisor;
};

using Rules = c10::SmallVector<Average, 3>;

void resample(const Tensor& target, const Tensor& source, const Rules& rules, Direction direction) {
  kernels::AxisMaps maps;
  for (const Average& rule : rules) maps.push_back(kernels::axis_map(rule, direction, source.scalar_type()));
  kernels::resample(target, source, source.dim() - std::ssize(rules), maps);
}

// Integers are summed exactly, and divided once for all axes, towards zero.
void average_integers(const Tensor& target, const Tensor& source, Rules rules, Direction direction) {
  Tensor counts = source.new_ones({});
  for (Average& rule : rules) {
    std::vector<int64_t> along(rule.output_size);
    for (int64_t i = 0; i < rule.output_size; ++i) along[i] = rule.count(i);
    counts = counts.unsqueeze(-1).mul(at::tensor(along, source.options()));
    rule.divisor = 1;
  }
  resample(target, direction == Direction::backward ? source.div(counts, "trunc") : source, rules, direction);
  if (direction == Direction::forward) target.div_(counts, "trunc");
}

// `rule(axis, input_size, output_size)` describes each of the last `dims` dimensions.
void average(const Tensor& target, const Tensor& source, int64_t dims, Direction direction, const auto& rule) {
  const Tensor& input = direction == Direction::forward ? source : target;
  const Tensor& output = direction == Direction::forward ? target : source;
  Rules rules;
  for (int64_t axis = 0; axis < dims; ++axis)
    rules.push_back(rule(axis, input.size(axis - dims), output.size(axis - dims)));
  if (source.scalar_type() == at::kLong) return average_integers(target, source, rules, direction);
  check_dtype("avg_pool", source.scalar_type(), kFloats);
  resample(target, source, rules, direction);
}

template <int64_t kDims, Direction kDirection = Direction::forward>
void avg_pool(const Tensor& source, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
              bool /*ceil_mode*/, bool count_include_pad, std::optional<int64_t> divisor_override,
              const Tensor& target) {
  average(target, source, kDims, kDirection, [&](int64_t axis, int64_t input_size, int64_t output_size) {
    const auto of = [axis](IntArrayRef list) { return list[list.size() == 1 ? 0 : axis]; };
    return Average{
        .input_size = input_size,
        .output_size = output_size,
        .window = PoolWindow::sliding(of(kernel_size), of(stride.empty() ? kernel_size : stride), of(padding)),
        .counts_padding = count_include_pad,
        .divisor = divisor_override && axis > 0 ? 1 : divisor_override};
  });
}

template <int64_t kDims>
void avg_pool_backward(const Tensor& grad_output, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride,
                       IntArrayRef padding, bool ceil_mode, bool count_include_pad,
                       std::optional<int64_t> divisor_override, const Tensor& grad_input) {
  check_operand("avg_pool_backward", "grad_output", grad_output, grad_output.sizes(), self.scalar_type());
  avg_pool<kDims, Direction::backward>(grad_output, kernel_size, stride, padding, ceil_mode, count_include_pad,
                                       divisor_override, grad_input);
}

void check_adaptive(const Tensor& self, size_t dims, IntArrayRef output_size) {
  check_dtype("adaptive_avg_pool", self.scalar_type(), kFloats);
  const IntArrayRef sizes = self.sizes();
  TORCH_CHECK(sizes.size() == dims + 1 || sizes.size() == dims + 2, "adaptive_avg_pool", dims, "d(): Expected ",
              dims + 1, "D or ", dims + 2, "D tensor, but got ", sizes);
  TORCH_CHECK(c10::multiply_integers(sizes.slice(sizes.size() - dims)) > 0, "adaptive_avg_pool", dims,
              "d(): Expected input to have non-zero size for non-batch dimensions, but input has sizes ", sizes);
  TORCH_CHECK(output_size.size() == dims, "adaptive_avg_pool", dims, "d(): output_size must have ", dims,
              " elements, but got ", output_size);
}

template <int64_t kDims>
struct AdaptiveAvgPool : at::impl::MetaBase {
  void meta(const Tensor& self, IntArrayRef output_size) {
    check_adaptive(self, kDims, output_size);
    set_output_raw_strided(0, with_last(self.sizes(), output_size), {}, image_options(self, kDims));
  }
};

template <int64_t kDims>
struct AdaptiveAvgPoolBackward : at::impl::MetaBase {
  void meta(const Tensor& grad_output, const Tensor& self) {
    const IntArrayRef output_size = grad_output.sizes().slice(std::max<int64_t>(grad_output.dim() - kDims, 0));
    check_adaptive(self, kDims, output_size);
    TORCH_CHECK(c10::multiply_integers(output_size) > 0,
                "adaptive_avg_pool_backward(): Expected grad_output to have non-zero size for non-batch dimensions, "
                "but it has sizes ",
                grad_output.sizes());
    check_operand("adaptive_avg_pool_backward", "grad_output", grad_output, with_last(self.sizes(), output_size),
                  self.scalar_type());
    set_output_raw_strided(0, self.sizes(), {}, image_options(self, kDims));
  }
};

// The second argument, the output's size or the input, only shapes `target`.
template <int64_t kDims, Direction kDirection>
constexpr auto adaptive_avg_pool = [](const Tensor& source, const auto& /*shape*/, const Tensor& target) {
  average(target, source, kDims, kDirection, [](int64_t /*axis*/, int64_t input_size, int64_t output_size) {
    return Average{input_size, output_size, PoolWindow::adaptive(input_size, output_size)};
  });
};

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_avg_pool2d>(
      m, "avg_pool2d", "avg_pool2d.out", [](const auto& /*precomputed*/, const auto&... all) { avg_pool<2>(all...); });
  structured<at::meta::structured_avg_pool3d>(m, "avg_pool3d", "avg_pool3d.out", avg_pool<3>);
  structured<at::meta::structured_avg_pool2d_backward>(m, "avg_pool2d_backward", "avg_pool2d_backward.grad_input",
                                                       avg_pool_backward<2>);
  structured<at::meta::structured_avg_pool3d_backward>(m, "avg_pool3d_backward", "avg_pool3d_backward.grad_input",
                                                       avg_pool_backward<3>);
  structured<AdaptiveAvgPool<2>>(m, "_adaptive_avg_pool2d", "adaptive_avg_pool2d.out",
                                 adaptive_avg_pool<2, Direction::forward>);
  structured<AdaptiveAvgPool<3>>(m, "_adaptive_avg_pool3d", "adaptive_avg_pool3d.out",
                                 adaptive_avg_pool<3, Direction::forward>);
  structured<AdaptiveAvgPoolBackward<2>>(m, "_adaptive_avg_pool2d_backward", "_adaptive_avg_pool2d_backward.out",
                                         adaptive_avg_pool<2, Direction::backward>);
  structured<AdaptiveAvgPoolBackward<3>>(m, "_adaptive_avg_pool3d_backward", "adaptive_avg_pool3d_backward.grad_input",
                                         adaptive_avg_pool<3, Direction::backward>);
}

}  // namespace torch_vk::ops
