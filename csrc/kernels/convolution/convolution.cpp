#include "kernels/convolution/convolution.h"

#include <c10/util/accumulate.h>

#include <numeric>

#include "backend/tensor.h"
#include "kernels/convolution/correlation.h"
#include "kernels/convolution/direct.h"
#include "kernels/convolution/winograd.h"
#include "kernels/copy/copy.h"
#include "kernels/product/product.h"
#include "kernels/product/reduced_precision.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;
using Correlate = c10::function_ref<void(const Correlation&)>;

// The stride of a dimension of size one means nothing, and must not spoil an alignment.
int64_t stride_of(const Tensor& tensor, int64_t dim, int64_t size) { return size > 1 ? tensor.stride(dim) : 0; }

CorrelationOperand spatial_operand(const Tensor& tensor) {
  CorrelationOperand operand{.tensor = &tensor};
  for (int64_t dim = 0; dim < tensor.dim() - 2; ++dim) {
    operand.sizes[dim] = tensor.size(-1 - dim);
    operand.strides[dim] = stride_of(tensor, -1 - dim, operand.sizes[dim]);
  }
  return operand;
}

CorrelationOperand image_operand(const Tensor& image, int64_t groups) {
  CorrelationOperand operand = spatial_operand(image);
  const int64_t channels = image.size(1) / groups;
  operand.group_stride = stride_of(image, 1, groups) * channels;
  operand.outer_stride = stride_of(image, 0, image.size(0));
  operand.channel_stride = stride_of(image, 1, channels);
  return operand;
}

CorrelationOperand filter_operand(const Tensor& weight, int64_t groups) {
  CorrelationOperand operand = spatial_operand(weight);
  const int64_t features = weight.size(0) / groups;
  operand.group_stride = stride_of(weight, 0, groups) * features;
  operand.outer_stride = stride_of(weight, 0, features);
  operand.channel_stride = stride_of(weight, 1, weight.size(1));
  return operand;
}

Lowering lowering_of(const Tensor& narrow, const Tensor& weight, const ConvolutionOptions& options) {
  const int64_t channels = std::min(weight.size(0) / options.groups, weight.size(1));
  const int64_t taps = c10::multiply_integers(weight.sizes().slice(2));
  const int64_t pixels = narrow.size(0) * c10::multiply_integers(narrow.sizes().slice(2));
  return lowering_for(weight, std::min(channels * taps / c10::multiply_integers(options.stride), pixels));
}

Correlation describe(Correlation::Result result, const Tensor& wide, const Tensor& weight, const Tensor& narrow,
                     const ConvolutionOptions& options, const Epilogue& epilogue) {
  Correlation correlation{.result = result,
                          .dims = static_cast<int>(wide.dim() - 2),
                          .batches = wide.size(0),
                          .groups = options.groups,
                          .channels = weight.size(1),
                          .features = weight.size(0) / options.groups,
                          .source = image_operand(wide, options.groups),
                          .filter = filter_operand(weight, options.groups),
                          .image = image_operand(narrow, options.groups),
                          .epilogue = epilogue,
                          .in_parts = lowering_of(narrow, weight, options) == Lowering::parts};
  for (int dim = 0; dim < correlation.dims; ++dim) {
    const int outermost_first = correlation.dims - 1 - dim;
    correlation.stride[dim] = options.stride[outermost_first];
    correlation.dilation[dim] = options.dilation[outermost_first];
    correlation.origin[dim] = -options.padding[outermost_first];
  }
  return correlation;
}

// Each line along `dim` is padded to a whole number of vectors.
Tensor empty_with_innermost(c10::IntArrayRef sizes, int64_t dim, const at::TensorOptions& options) {
  at::DimVector strides(sizes.size(), 1);
  int64_t stride = round_up(sizes[dim], vector_width(options.dtype().toScalarType()));
  for (int64_t other = std::ssize(sizes) - 1; other >= 0; --other) {
    if (other != dim) strides[other] = std::exchange(stride, stride * sizes[other]);
  }
  return empty_strided(sizes, strides, options);
}

Tensor with_innermost(const Tensor& tensor, int64_t dim) {
  Tensor arranged = empty_with_innermost(tensor.sizes(), dim, tensor.options());
  copy(arranged, tensor);
  return arranged;
}

Tensor arrange_channels(const Tensor& tensor, int64_t groups) {
  const int64_t width = vector_width(tensor.scalar_type());
  const int64_t channels = tensor.size(1) / groups;
  const CorrelationOperand operand = image_operand(tensor, groups);
  const bool would_align = channels > 1 && (groups == 1 || channels % width == 0);
  return would_align && !has_aligned_vectors(operand, operand.channel_stride, width) ? with_innermost(tensor, 1)
                                                                                     : tensor;
}

// It is about as fast as a product in parts, and more accurate. `image` is the input or the output.
bool takes_winograd(const Tensor& image, const Tensor& weight, const ConvolutionOptions& options) {
  return suits_winograd(image, weight, options) && lowering_of(image, weight, options) != Lowering::rounding;
}

Tensor to_bfloat16(const Tensor& tensor) {
  const at::TensorOptions options = tensor.options().dtype(at::kBFloat16);
  Tensor rounded =
      tensor.stride(1) == 1 ? empty_with_innermost(tensor.sizes(), 1, options) : empty(tensor.sizes(), options);
  copy(rounded, tensor);
  return rounded;
}

// The method that sums term by term, and the operands as it reads them best.
class PlainMethod {
 public:
  PlainMethod(const Tensor& narrow, const Tensor& weight, const ConvolutionOptions& options)
      : weight_(weight),
        options_(options),
        direct_(suits_direct(weight, options.groups)),
        rounds_(!direct_ && lowering_of(narrow, weight, options) == Lowering::rounding) {}

  Tensor image(const Tensor& given) const {
    const Tensor arranged = arrange_image(given, weight_, options_);
    return rounds_ ? arrange_image(to_bfloat16(arranged), weight_, options_) : arranged;
  }

  // A depthwise kernel reads a vector of groups at once, where the images have theirs innermost.
  Tensor filter(const Tensor& source) const {
    if (direct_) {
      const bool depthwise = weight_.size(0) == options_.groups && weight_.size(1) == 1;
      return depthwise && source.stride(1) == 1 && weight_.stride(0) != 1 ? with_innermost(weight_, 0) : weight_;
    }
    const Tensor arranged = arrange_channels(weight_, 1);
    return rounds_ ? to_bfloat16(arranged) : arranged;
  }

  void correlate(const Correlation& correlation) const {
    direct_ ? correlate_directly(correlation) : correlate_as_product(correlation);
  }

 private:
  const Tensor& weight_;
  const ConvolutionOptions& options_;
  bool direct_, rounds_;
};

// Keeps only the wide pixels whose coordinate along `dim` leaves the remainder `phase` by the stride. Those meet
// only some taps, evenly spaced, so a strided gradient is a few dense correlations instead of one over mostly zeros.
// `adjoint` arrives with the forward convolution's stride, dilation and origin.
void select_phase(Correlation& adjoint, int dim, int64_t phase) {
  const int64_t stride = adjoint.stride[dim], dilation = adjoint.dilation[dim];
  const int64_t taps = adjoint.filter.sizes[dim], shift = phase - adjoint.origin[dim];
  const int64_t tap_step = stride / std::gcd(stride, dilation);
  int64_t first_tap = 0;
  while (first_tap < taps && (shift - first_tap * dilation) % stride != 0) ++first_tap;

  const auto subsample = [dim](CorrelationOperand& operand, int64_t first, int64_t step) {
    operand.sizes[dim] = ceil_div(operand.sizes[dim] - first, step);
    if (operand.sizes[dim] > 0) operand.offset += first * operand.strides[dim];
    operand.strides[dim] *= step;
  };
  subsample(adjoint.image, phase, stride);
  adjoint.epilogue.slice(dim, phase, stride);
  subsample(adjoint.filter, first_tap, tap_step);
  adjoint.stride[dim] = 1;
  adjoint.dilation[dim] = -tap_step * dilation / stride;
  adjoint.origin[dim] = (shift - first_tap * dilation) / stride;
}

void correlate_phases(const Correlation& adjoint, int dim, Correlate correlate) {
  if (dim == adjoint.dims) return correlate(adjoint);
  for (int64_t phase = 0; phase < std::min(adjoint.stride[dim], adjoint.image.sizes[dim]); ++phase) {
    Correlation part = adjoint;
    select_phase(part, dim, phase);
    correlate_phases(part, dim + 1, correlate);
  }
}

Correlation adjoint_of(Correlation forward) {
  std::swap(forward.source, forward.image);
  std::swap(forward.channels, forward.features);
  std::swap(forward.filter.channel_stride, forward.filter.outer_stride);
  return forward;
}

}  // namespace

bool is_large(const Correlation& correlation) {
  return std::ranges::any_of(std::array{&correlation.source, &correlation.filter, &correlation.image},
                             [](const CorrelationOperand* operand) {
                               return operand->tensor->storage().nbytes() / operand->tensor->itemsize() > INT32_MAX;
                             });
}

bool has_aligned_vectors(const CorrelationOperand& operand, const int64_t& stride, int64_t width) {
  const std::array strides{&operand.group_stride, &operand.outer_stride, &operand.channel_stride,
                           &operand.strides[0],   &operand.strides[1],   &operand.strides[2]};
  return is_aligned(operand.data(), width * operand.tensor->itemsize()) &&
         std::ranges::all_of(
             strides, [&](const int64_t* other) { return other == &stride ? *other == 1 : *other % width == 0; });
}

Tensor arrange_image(const Tensor& image, const Tensor& weight, const ConvolutionOptions& options) {
  const auto all_are = [](c10::IntArrayRef values, int64_t one) {
    return std::ranges::count(values, one) == std::ssize(values);
  };
  const bool pointwise =
      all_are(weight.sizes().slice(2), 1) && all_are(options.stride, 1) && all_are(options.padding, 0);
  if (pointwise && has_pixel_vectors(image_operand(image, options.groups), vector_width(image.scalar_type())))
    return image;
  const bool any_layout = suits_direct(weight, options.groups) || takes_winograd(image, weight, options);
  return any_layout ? image : arrange_channels(image, options.groups);
}

void convolve(const Tensor& narrow, const Tensor& wide, const Tensor& weight, const ConvolutionOptions& options,
              const Epilogue& epilogue) {
  const auto of = [&](const Tensor& source, const Tensor& filter) {
    return describe(Correlation::Result::image, source, filter, narrow, options, epilogue);
  };
  if (takes_winograd(narrow, weight, options) && correlate_by_winograd(of(wide, weight))) return;
  const PlainMethod plain(narrow, weight, options);
  const Tensor source = plain.image(wide), filter = plain.filter(source);
  plain.correlate(of(source, filter));
}

void convolve_transposed(const Tensor& wide, const Tensor& narrow, const Tensor& weight,
                         const ConvolutionOptions& options, const Epilogue& epilogue) {
  const auto of = [&](const Tensor& source, const Tensor& filter) {
    return adjoint_of(describe(Correlation::Result::image, wide, filter, source, options, epilogue));
  };
  if (takes_winograd(narrow, weight, options)) {
    Correlation only_phase = of(narrow, weight);
    for (const int dim : {0, 1}) select_phase(only_phase, dim, 0);
    if (correlate_by_winograd(only_phase)) return;
  }
  const PlainMethod plain(narrow, weight, options);
  const Tensor source = plain.image(narrow), filter = plain.filter(source);
  // Under a filter shorter than the stride, some phases meet no tap.
  const bool zeroed = epilogue.function == &EpilogueFunction::identity() &&
                      !std::ranges::equal(weight.sizes().slice(2), options.stride, std::greater_equal());
  if (zeroed) fill(wide, 0);
  correlate_phases(of(source, filter), 0, [&](const Correlation& phase) {
    if (!zeroed || phase.filter.positions() > 0) plain.correlate(phase);
  });
}

void convolution_weight_gradient(const Tensor& weight, const Tensor& wide, const Tensor& narrow,
                                 const ConvolutionOptions& options) {
  const auto of = [&](const Tensor& source, const Tensor& image) {
    return describe(Correlation::Result::filter, source, weight, image, options, {});
  };
  if (takes_winograd(narrow, weight, options) && correlate_by_winograd(of(wide, narrow))) return;
  const PlainMethod plain(narrow, weight, options);
  const Tensor source = plain.image(wide), image = plain.image(narrow);
  plain.correlate(of(source, image));
}

}  // namespace torch_vk::kernels
