#include "kernels/convolution/direct.h"

#include <ATen/OpMathType.h>

#include <numeric>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/product/tiles.h"

namespace torch_vk::kernels {
namespace {

// Bounds the length of one thread's sum, and with it the rounding error.
constexpr int64_t kMostPixelsPerSlice = 1 << 14;

template <int kDims>
struct Arguments {
  CorrelationArguments<kDims> correlation;
  Address partial_sums;
  Divisor inner, features;
  uint32_t all_features, channels, runs, lines, slices, pixels_along_axis;
};

// What a thread takes at once; see direct.glsl. More reuses more of what it loads, and takes more registers.
struct Blocking {
  Blocking(const Correlation& correlation, const Capabilities& capabilities)
      : depthwise(correlation.channels * correlation.features == 1),
        to_image(correlation.result == Correlation::Result::image),
        columns_innermost(correlation.source.channel_stride == 1 || correlation.source.group_stride == 1),
        axis(correlation.image.sizes[1] > 1 ? 1 : 0) {
    constexpr int64_t kLongestSpan = 7;
    constexpr uint32_t kRegistersForEight = 192;
    const int64_t taps = correlation.filter.sizes[axis];
    // Along the innermost axis of memory, neighbouring threads must take neighbouring pixels.
    const bool shares =
        (axis > 0 || columns_innermost) && std::abs(correlation.dilation[axis]) == 1 && correlation.stride[axis] <= 2;
    if (shares) span = std::clamp<int64_t>(taps, 1, kLongestSpan);
    while (taps % span != 0) --span;
    if (span > 1) step = correlation.stride[axis];
    const bool roomy = capabilities.registers() >= kRegistersForEight;
    const int64_t widest = std::min<int64_t>(vector_width(correlation.source.tensor->scalar_type()), roomy ? 8 : 4);
    depthwise ? take_groups(correlation, widest) : take_part_of_a_group(correlation, widest, roomy);
  }

  void take_groups(const Correlation& correlation, int64_t widest) {
    const auto in_vectors = [&](const CorrelationOperand& operand) {
      return has_aligned_vectors(operand, operand.group_stride, widest);
    };
    if (correlation.groups % widest == 0 && in_vectors(correlation.source) && in_vectors(correlation.image) &&
        (!to_image || in_vectors(correlation.filter))) {
      width = depth = widest;
    }
    const int64_t pixels = correlation.image.sizes[axis];
    if (width == 1 && round_up(pixels, 8) * 7 <= pixels * 8) run = 8;
    if (to_image) return;
    if (width > 4) run = 2;
    const int64_t all = correlation.filter.positions() / span;
    lines = ceil_div(all, ceil_div(all, (width > 1 || span == 1 ? 9 : 25) / span));
  }

  void take_part_of_a_group(const Correlation& correlation, int64_t widest, bool roomy) {
    const int64_t pixels = correlation.image.sizes[axis];
    // A run costs about two pixels more than it has.
    const auto cost = [&](int64_t length) { return ceil_div(pixels, length) * (length + 2); };
    if (roomy) run = std::ranges::min({4, 7, 8}, {}, cost);
    // More than sixteen pairs leave too few threads in a unit to hide their loads.
    width = std::gcd(correlation.features, to_image ? widest : std::min<int64_t>(widest, 4));
    depth = std::gcd(correlation.channels, std::min<int64_t>(widest, width > 4 ? 2 : 4));
    const int64_t for_each_channel = to_image ? (run - 1) * step + span : span * width;
    while (depth > 1 && depth * for_each_channel > (roomy ? 72 : 48)) depth /= 2;
    const auto in_vectors = [](const CorrelationOperand& operand, int64_t count) {
      return count == 1 || has_aligned_vectors(operand, operand.channel_stride, count);
    };
    source_in_vectors = in_vectors(correlation.source, depth);
    image_in_vectors = in_vectors(correlation.image, width);
  }

  // Counts runs for pixels, and lines for taps.
  Correlation coarsened(Correlation correlation) const {
    correlation.image.sizes[axis] = ceil_div(correlation.image.sizes[axis], run);
    correlation.filter.sizes[axis] /= span;
    return correlation;
  }

  bool depthwise, to_image, columns_innermost;
  int axis;
  int64_t width = 1, depth = 1;
  int64_t run = 4, span = 1, step = 1, lines = 1;
  bool source_in_vectors = true, image_in_vectors = true;
};

// Makes the filter a copy in which all groups' features lie side by side, and returns the tensor that must hold it.
at::Tensor put_features_innermost(Correlation& correlation) {
  CorrelationOperand& filter = correlation.filter;
  const auto [columns, rows, planes] = filter.sizes;
  at::Tensor arranged = empty({planes, rows, columns, correlation.channels, correlation.groups, correlation.features},
                              filter.tensor->options());
  const std::array strides{filter.strides[2],     filter.strides[1],   filter.strides[0],
                           filter.channel_stride, filter.group_stride, filter.outer_stride};
  copy(arranged, filter.tensor->as_strided(arranged.sizes(), strides, filter.tensor->storage_offset() + filter.offset));
  filter = {.group_stride = arranged.stride(4),
            .outer_stride = 1,
            .channel_stride = arranged.stride(3),
            .sizes = filter.sizes,
            .strides = {arranged.stride(2), arranged.stride(1), arranged.stride(0)}};
  return arranged;
}

}  // namespace

bool suits_direct(const at::Tensor& weight, int64_t groups) {
  const bool has_matrices = static_cast<bool>(matrix_shape(capabilities(weight.device()), weight.scalar_type()));
  const int64_t pairs = weight.size(0) / groups * weight.size(1);
  return groups > 1 && weight.is_floating_point() && pairs > 0 && pairs <= (has_matrices ? 128 : 512);
}

void correlate_directly(const Correlation& correlation) {
  static constexpr KernelTemplate kDepthwise{.name = "depthwise_convolution", .file = "convolution/direct.glsl"};
  static constexpr KernelTemplate kGrouped{.name = "grouped_convolution", .file = "convolution/direct.glsl"};
  const at::Tensor& weight = *correlation.filter.tensor;
  const Blocking blocking(correlation, capabilities(weight.device()));
  const bool to_image = blocking.to_image;
  Correlation arranged = correlation;
  at::Tensor filter;
  if (to_image && !blocking.depthwise) {
    filter = put_features_innermost(arranged);
    arranged.filter.tensor = &filter;
  }
  const Correlation coarse = blocking.coarsened(arranged);
  const int64_t pixels = correlation.batches * correlation.image.positions(), taps = correlation.filter.positions();
  const int64_t runs = correlation.batches * coarse.image.positions();
  const int64_t all_features = correlation.groups * correlation.features, columns = all_features / blocking.width;

  Launch launch(weight.device());
  // The threads that share one column and one slice.
  const int64_t parts =
      ceil_div(coarse.filter.positions(), blocking.lines) * ceil_div(correlation.channels, blocking.depth);
  int64_t slices = runs;
  at::Tensor partial_sums;
  if (!to_image) {
    const int64_t threads = launch.capabilities().compute_units * (blocking.depthwise ? 1024 : ceil_div(384, parts));
    slices = std::max(std::min(round_up(ceil_div(threads, columns), blocking.depthwise ? 32 : 4), ceil_div(pixels, 16)),
                      ceil_div(pixels, kMostPixelsPerSlice));
    partial_sums = empty({slices, correlation.channels * taps, all_features},
                         weight.options().dtype(at::toOpMathType(weight.scalar_type())));
  }

  Variant variant{.threads = blocking.depthwise ? 128U : 64U,
                  .defines = {{"Data", weight.scalar_type()},
                              {"Sum", at::toOpMathType(weight.scalar_type())},
                              {"Result", correlation.output().scalar_type()},
                              {"DIMS", correlation.dims},
                              {"LARGE", is_large(correlation)},
                              {"RESULT_IS_IMAGE", to_image},
                              {"DEPTHWISE", blocking.depthwise},
                              {"COLUMNS_INNERMOST", blocking.columns_innermost},
                              {"SOURCE_IN_VECTORS", blocking.source_in_vectors},
                              {"IMAGE_IN_VECTORS", blocking.image_in_vectors},
                              {"WIDTH", blocking.width},
                              {"DEPTH", blocking.depth},
                              {"AXIS", blocking.axis},
                              {"RUN", blocking.run},
                              {"SPAN", blocking.span},
                              {"STEP", blocking.step},
                              {"LINES", blocking.lines}}};
  const int64_t groups = ceil_div(to_uint(columns * slices), variant.threads);
  ArgumentPack arguments;
  correlation.epilogue.bind(launch, variant, arguments, weight.scalar_type(),
                            {.width = blocking.width, .axis = correlation.dims});
  with_dims(correlation.dims, [&](auto dims) {
    arguments.add(Arguments<dims()>{.correlation = {launch, coarse},
                                    .partial_sums = launch.write(partial_sums),
                                    .inner = Divisor(blocking.columns_innermost ? columns : slices),
                                    .features = Divisor(correlation.features),
                                    .all_features = to_uint(all_features),
                                    .channels = to_uint(correlation.channels),
                                    .runs = to_uint(runs),
                                    .lines = to_uint(coarse.filter.positions()),
                                    .slices = to_uint(slices),
                                    .pixels_along_axis = to_uint(correlation.image.sizes[blocking.axis])});
  });
  launch.multiplies(static_cast<double>(pixels * taps) * all_features * correlation.channels,
                    at::toOpMathType(weight.scalar_type()));
  launch(correlation.epilogue.function->kernel(blocking.depthwise ? kDepthwise : kGrouped), variant,
         to_image ? Grid{groups} : Grid{parts, groups}, arguments);
  if (!to_image) copy(weight, partial_sums.sum(0).t().view(weight.sizes()));
}

}  // namespace torch_vk::kernels
