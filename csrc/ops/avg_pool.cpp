// Average pooling, with sliding and adaptive windows. A box's mean is a mean along each axis, so this is resampling.
#include <ATen/ops/avg_pool2d_backward_meta.h>
#include <ATen/ops/avg_pool2d_meta.h>
#include <ATen/ops/avg_pool3d_backward_meta.h>
#include <ATen/ops/avg_pool3d_meta.h>

#include "kernels/dtypes.h"
#include "kernels/pool_window.h"
#include "kernels/resample.h"
#include "ops/shapes.h"
#include "ops/structured.h"

namespace torch_vk {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using kernels::Direction;
using kernels::PoolWindow;

// A rule for `axis_map`.
struct Average {
  bool operator==(const Average&) const = default;

  std::vector<kernels::Tap> taps() const {
    std::vector<kernels::Tap> taps;
    for (int64_t i = 0; i < output_size; ++i) {
      const int64_t begin = std::max<int64_t>(window.begin(i), 0);
      const int64_t end = std::min(window.end(i), input_size);
      const int64_t padded = std::min(window.end(i), input_size + window.padding) - window.begin(i);
      const auto count = static_cast<double>(divisor.value_or(counts_padding ? padded : end - begin));
      for (int64_t j = begin; j < end; ++j) taps.push_back({.target = i, .source = j, .weight = 1 / count});
    }
    return taps;
  }

  int64_t input_size;
  int64_t output_size;
  PoolWindow window;
  bool counts_padding = false;
  std::optional<int64_t> divisor;
};

// `rule(axis, input_size, output_size)` describes each of the last `dims` dimensions.
void average(const Tensor& target, const Tensor& source, int64_t dims, Direction direction, const auto& rule) {
  check_dtype("avg_pool", source.scalar_type(), kFloats);
  const Tensor& input = direction == Direction::forward ? source : target;
  const Tensor& output = direction == Direction::forward ? target : source;
  const int64_t first_dim = input.dim() - dims;
  kernels::AxisMaps maps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    maps.push_back(kernels::axis_map(rule(axis, input.size(first_dim + axis), output.size(first_dim + axis)), direction,
                                     source.scalar_type()));
  }
  kernels::resample(target, source, first_dim, maps);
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

}  // namespace torch_vk
