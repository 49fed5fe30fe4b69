#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/convolution/correlation.h"
#include "kernels/copy/copy.h"
#include "kernels/product/product.h"

namespace torch_vk::kernels {
namespace {

// More of either reuses more of what a thread loads, and takes more registers.
constexpr int kPixelsPerThread = 4;
constexpr int kTapsPerThread = 9;
// Bounds the length of one thread's sum, and with it the rounding error.
constexpr int64_t kMostPixelsPerSlice = 1 << 14;

template <int kDims>
struct Arguments {
  CorrelationArguments<kDims> correlation;
  Address partial_sums;
  Divisor inner;
  uint32_t groups, pixels, taps, slices;
};

}  // namespace

void correlate_depthwise(const Correlation& correlation) {
  static constexpr KernelTemplate kShader{.name = "depthwise_convolution", .file = "convolution/depthwise.glsl"};
  const CorrelationOperand &source = correlation.source, &filter = correlation.filter, &image = correlation.image;
  const at::Tensor& weight = *filter.tensor;
  const bool to_image = correlation.result == Correlation::Result::image;
  const int64_t widest = vector_width(weight.scalar_type());
  const auto in_vectors = [&](const CorrelationOperand& operand) {
    return has_aligned_vectors(operand, operand.group_stride, widest);
  };
  const bool vectorized =
      correlation.groups % widest == 0 && in_vectors(source) && in_vectors(image) && (!to_image || in_vectors(filter));
  const int64_t width = vectorized ? widest : 1;
  const bool groups_innermost = source.group_stride == 1;

  Launch launch(weight.device());
  const int64_t pixels = correlation.batches * image.positions();
  const int64_t columns = correlation.groups / width;
  int64_t slices = round_up(ceil_div(pixels, kPixelsPerThread), groups_innermost ? 1 : 32);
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
                              {"PIXELS", kPixelsPerThread},
                              {"TAPS", kTapsPerThread}}};
  const Grid grid{ceil_div(to_uint(columns * slices), variant.threads),
                  to_image ? 1 : ceil_div(filter.positions(), kTapsPerThread)};
  ArgumentPack arguments;
  correlation.epilogue.bind(launch, variant, arguments, weight.scalar_type(),
                            {.width = width, .axis = correlation.dims});
  with_dims(correlation.dims, [&](auto dims) {
    arguments.add(Arguments<dims()>{.correlation = {launch, correlation},
                                    .partial_sums = launch.write(partial_sums),
                                    .inner = Divisor(groups_innermost ? columns : slices),
                                    .groups = to_uint(correlation.groups),
                                    .pixels = to_uint(pixels),
                                    .taps = to_uint(filter.positions()),
                                    .slices = to_uint(slices)});
  });
  launch(correlation.epilogue.function->kernel(kShader), variant, grid, arguments);
  if (!to_image) copy(weight, partial_sums.sum(0).t().view(weight.sizes()));
}

}  // namespace torch_vk::kernels
