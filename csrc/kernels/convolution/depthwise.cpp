#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/convolution/correlation.h"
#include "kernels/copy/copy.h"
#include "kernels/product/product.h"

namespace torch_vk::kernels {
namespace {

// Bounds the length of one thread's sum, and with it the rounding error.
constexpr int64_t kMostPixelsPerSlice = 1 << 14;

template <int kDims>
struct Arguments {
  CorrelationArguments<kDims> correlation;
  Address partial_sums;
  Divisor inner;
  uint32_t groups, runs, lines, slices, pixels_along_axis;
};

// What a thread takes at once; see depthwise.glsl. More reuses more of what it loads, and takes more registers.
struct Blocking {
  Blocking(const Correlation& correlation, int64_t width, bool groups_innermost)
      : axis(correlation.image.sizes[1] > 1 ? 1 : 0) {
    constexpr int64_t kLongestSpan = 7;
    const int64_t pixels = correlation.image.sizes[axis], taps = correlation.filter.sizes[axis];
    // Along the innermost axis of memory, neighbouring threads must take neighbouring pixels.
    const bool shares =
        (axis > 0 || groups_innermost) && std::abs(correlation.dilation[axis]) == 1 && correlation.stride[axis] <= 2;
    if (shares) span = std::clamp<int64_t>(taps, 1, kLongestSpan);
    while (taps % span != 0) --span;
    if (span > 1) step = correlation.stride[axis];
    if (width == 1 && round_up(pixels, 8) * 7 <= pixels * 8) run = 8;
    if (correlation.result == Correlation::Result::filter) {
      if (width > 4) run = 2;
      const int64_t all = correlation.filter.positions() / span;
      lines = ceil_div(all, ceil_div(all, (width > 1 || span == 1 ? 9 : 25) / span));
    }
  }

  // Counts runs for pixels, and lines for taps.
  Correlation coarsened(Correlation correlation) const {
    correlation.image.sizes[axis] = ceil_div(correlation.image.sizes[axis], run);
    correlation.filter.sizes[axis] /= span;
    return correlation;
  }

  int axis;
  int64_t run = 4, span = 1, step = 1, lines = 1;
};

}  // namespace

void correlate_depthwise(const Correlation& correlation) {
  static constexpr KernelTemplate kShader{.name = "depthwise_convolution", .file = "convolution/depthwise.glsl"};
  const CorrelationOperand &source = correlation.source, &filter = correlation.filter, &image = correlation.image;
  const at::Tensor& weight = *filter.tensor;
  const bool to_image = correlation.result == Correlation::Result::image;
  constexpr uint32_t kRegistersForEight = 192;
  const int64_t widest = std::min<int64_t>(vector_width(weight.scalar_type()),
                                           capabilities(weight.device()).registers() >= kRegistersForEight ? 8 : 4);
  const auto in_vectors = [&](const CorrelationOperand& operand) {
    return has_aligned_vectors(operand, operand.group_stride, widest);
  };
  const bool vectorized =
      correlation.groups % widest == 0 && in_vectors(source) && in_vectors(image) && (!to_image || in_vectors(filter));
  const int64_t width = vectorized ? widest : 1;
  const bool groups_innermost = source.group_stride == 1;

  Launch launch(weight.device());
  const Blocking blocking(correlation, width, groups_innermost);
  const Correlation coarse = blocking.coarsened(correlation);
  const int64_t pixels = correlation.batches * image.positions(), runs = correlation.batches * coarse.image.positions();
  const int64_t columns = correlation.groups / width;
  int64_t slices = runs;
  at::Tensor partial_sums;
  if (!to_image) {
    const int64_t to_fill = ceil_div(int64_t{launch.capabilities().compute_units} * 1024, columns);
    slices = std::max(std::min(round_up(to_fill, 32), ceil_div(pixels, 16)), ceil_div(pixels, kMostPixelsPerSlice));
    partial_sums = empty({slices, filter.positions(), correlation.groups},
                         weight.options().dtype(at::toOpMathType(weight.scalar_type())));
  }

  Variant variant{.threads = 128,
                  .defines = {{"Data", weight.scalar_type()},
                              {"Sum", at::toOpMathType(weight.scalar_type())},
                              {"Result", correlation.output().scalar_type()},
                              {"DIMS", correlation.dims},
                              {"LARGE", is_large(correlation)},
                              {"RESULT_IS_IMAGE", to_image},
                              {"GROUPS_INNERMOST", groups_innermost},
                              {"WIDTH", width},
                              {"AXIS", blocking.axis},
                              {"RUN", blocking.run},
                              {"SPAN", blocking.span},
                              {"STEP", blocking.step},
                              {"LINES", blocking.lines}}};
  const int64_t groups = ceil_div(to_uint(columns * slices), variant.threads);
  const Grid grid = to_image ? Grid{groups} : Grid{ceil_div(coarse.filter.positions(), blocking.lines), groups};
  ArgumentPack arguments;
  correlation.epilogue.bind(launch, variant, arguments, weight.scalar_type(),
                            {.width = width, .axis = correlation.dims});
  with_dims(correlation.dims, [&](auto dims) {
    arguments.add(Arguments<dims()>{.correlation = {launch, coarse},
                                    .partial_sums = launch.write(partial_sums),
                                    .inner = Divisor(groups_innermost ? columns : slices),
                                    .groups = to_uint(correlation.groups),
                                    .runs = to_uint(runs),
                                    .lines = to_uint(coarse.filter.positions()),
                                    .slices = to_uint(slices),
                                    .pixels_along_axis = to_uint(image.sizes[blocking.axis])});
  });
  launch(correlation.epilogue.function->kernel(kShader), variant, grid, arguments);
  if (!to_image) copy(weight, partial_sums.sum(0).t().view(weight.sizes()));
}

}  // namespace torch_vk::kernels
