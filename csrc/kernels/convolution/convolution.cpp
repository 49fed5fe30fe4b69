#include "kernels/convolution/convolution.h"

#include <c10/util/accumulate.h>

#include <numeric>

#include "backend/tensor.h"
#include "kernels/convolution/correlation.h"
#include "kernels/convolution/winograd.h"
#include "kernels/copy/copy.h"
#include "kernels/product/reduced_precision.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;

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
                          .epilogue = epilogue};
  for (int dim = 0; dim < correlation.dims; ++dim) {
    const int outermost_first = correlation.dims - 1 - dim;
    correlation.stride[dim] = options.stride[outermost_first];
    correlation.dilation[dim] = options.dilation[outermost_first];
    correlation.origin[dim] = -options.padding[outermost_first];
  }
  return correlation;
}

bool is_depthwise(const Tensor& weight, int64_t groups) {
  return groups > 1 && weight.size(0) == groups && weight.size(1) == 1 && weight.is_floating_point();
}

void correlate(const Correlation& correlation) {
  const bool depthwise = is_depthwise(*correlation.filter.tensor, correlation.groups);
  depthwise ? correlate_depthwise(correlation) : correlate_as_product(correlation);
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

// The depthwise kernel reads a vector of groups at once, where the images have theirs innermost.
Tensor arrange_weight(const Tensor& weight, const Tensor& source, int64_t groups) {
  if (!is_depthwise(weight, groups)) return arrange_channels(weight, 1);
  return source.stride(1) == 1 && weight.stride(0) != 1 ? with_innermost(weight, 0) : weight;
}

// At a lowered precision, how many bfloat16 products replace each float32 one. See product/reduced_precision.h.
int lowered_terms(const Tensor& source, const Tensor& narrow, const Tensor& weight, const ConvolutionOptions& options) {
  const int64_t channels = std::min(weight.size(0), weight.size(1));
  const int64_t taps = c10::multiply_integers(weight.sizes().slice(2));
  const int64_t pixels = narrow.size(0) * c10::multiply_integers(narrow.sizes().slice(2));
  const int64_t reuse = std::min(channels * taps / c10::multiply_integers(options.stride), pixels);
  return options.groups == 1 ? bfloat16_terms(source, reuse) : 0;
}

// It is as fast as three bfloat16 terms on matrix units, and more accurate.
bool takes_winograd(const Tensor& image, const Tensor& weight, const ConvolutionOptions& options) {
  return suits_winograd(image, weight, options) && lowered_terms(image, image, weight, options) != 1;
}

// The terms lie side by side along `dim`, which the product sums over.
Tensor to_terms(const Tensor& tensor, int64_t dim, int terms, Side side) {
  at::DimVector sizes(tensor.sizes());
  sizes[dim] *= terms;
  const at::TensorOptions options = tensor.options().dtype(at::kBFloat16);
  Tensor result = tensor.stride(1) == 1 ? empty_with_innermost(sizes, 1, options) : empty(sizes, options);
  write_bfloat16_terms(result, tensor, dim, side);
  return result;
}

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

using Correlate = void (*)(const Correlation&);

void correlate_phases(const Correlation& adjoint, int dim, Correlate correlate) {
  if (dim == adjoint.dims) return correlate(adjoint);
  for (int64_t phase = 0; phase < std::min(adjoint.stride[dim], adjoint.image.sizes[dim]); ++phase) {
    Correlation part = adjoint;
    select_phase(part, dim, phase);
    correlate_phases(part, dim + 1, correlate);
  }
}

void correlate_adjoint(Correlation forward, Correlate correlate) {
  std::swap(forward.source, forward.image);
  std::swap(forward.channels, forward.features);
  std::swap(forward.filter.channel_stride, forward.filter.outer_stride);
  correlate_phases(forward, 0, correlate);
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
  return takes_winograd(image, weight, options) ? image : arrange_channels(image, options.groups);
}

void convolve(const Tensor& narrow, const Tensor& wide, const Tensor& weight, const ConvolutionOptions& options,
              const Epilogue& epilogue) {
  if (takes_winograd(narrow, weight, options))
    return correlate_by_winograd(describe(Correlation::Result::image, wide, weight, narrow, options, epilogue));
  const Tensor source = arrange_image(wide, weight, options);
  const Tensor filter = arrange_weight(weight, source, options.groups);
  if (const int terms = lowered_terms(source, narrow, weight, options); terms > 0)
    return convolve(narrow, to_terms(source, 1, terms, Side::left), to_terms(filter, 1, terms, Side::right), options,
                    epilogue);
  correlate(describe(Correlation::Result::image, source, filter, narrow, options, epilogue));
}

void convolve_transposed(const Tensor& wide, const Tensor& narrow, const Tensor& weight,
                         const ConvolutionOptions& options, const Epilogue& epilogue) {
  if (takes_winograd(narrow, weight, options))
    return correlate_adjoint(describe(Correlation::Result::image, wide, weight, narrow, options, epilogue),
                             correlate_by_winograd);
  const Tensor source = arrange_image(narrow, weight, options);
  const Tensor filter = arrange_weight(weight, source, options.groups);
  if (const int terms = lowered_terms(source, narrow, weight, options); terms > 0)
    return convolve_transposed(wide, to_terms(source, 1, terms, Side::left), to_terms(filter, 0, terms, Side::right),
                               options, epilogue);
  correlate_adjoint(describe(Correlation::Result::image, wide, filter, source, options, epilogue), correlate);
}

void convolution_weight_gradient(const Tensor& weight, const Tensor& wide, const Tensor& narrow,
                                 const ConvolutionOptions& options) {
  if (takes_winograd(narrow, weight, options))
    return correlate_by_winograd(describe(Correlation::Result::filter, wide, weight, narrow, options, {}));
  const Tensor source = arrange_image(wide, weight, options), image = arrange_image(narrow, weight, options);
  if (const int terms = lowered_terms(source, narrow, weight, options); terms > 0)
    return convolution_weight_gradient(weight, to_terms(source, 0, terms, Side::left),
                                       to_terms(image, 0, terms, Side::right), options);
  correlate(describe(Correlation::Result::filter, source, weight, image, options, {}));
}

}  // namespace torch_vk::kernels
