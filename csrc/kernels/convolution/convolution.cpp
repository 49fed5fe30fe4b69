#include "kernels/convolution/convolution.h"

#include <numeric>

#include "backend/tensor.h"
#include "kernels/convolution/correlation.h"
#include "kernels/copy/copy.h"
#include "kernels/product/product.h"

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

// A copy with `dim` innermost, and each line of it padded to a whole number of vectors.
Tensor with_innermost(const Tensor& tensor, int64_t dim) {
  at::DimVector strides(tensor.dim(), 1);
  int64_t stride = round_up(tensor.size(dim), vector_width(tensor.scalar_type()));
  for (int64_t other = tensor.dim() - 1; other >= 0; --other) {
    if (other != dim) strides[other] = std::exchange(stride, stride * tensor.size(other));
  }
  Tensor arranged = empty_strided(tensor.sizes(), strides, tensor.options());
  copy(arranged, tensor);
  return arranged;
}

// The depthwise kernel reads a vector of groups at once, where the images have theirs innermost.
Tensor arrange_weight(const Tensor& weight, const Tensor& source, int64_t groups) {
  if (!is_depthwise(weight, groups)) return arrange_channels(weight, 1);
  return source.stride(1) == 1 && weight.stride(0) != 1 ? with_innermost(weight, 0) : weight;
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

void correlate_phases(const Correlation& adjoint, int dim) {
  if (dim == adjoint.dims) return correlate(adjoint);
  for (int64_t phase = 0; phase < std::min(adjoint.stride[dim], adjoint.image.sizes[dim]); ++phase) {
    Correlation part = adjoint;
    select_phase(part, dim, phase);
    correlate_phases(part, dim + 1);
  }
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

Tensor arrange_channels(const Tensor& tensor, int64_t groups) {
  const int64_t width = vector_width(tensor.scalar_type());
  const int64_t channels = tensor.size(1) / groups;
  const CorrelationOperand operand = image_operand(tensor, groups);
  const bool would_align = channels > 1 && (groups == 1 || channels % width == 0);
  return would_align && !has_aligned_vectors(operand, operand.channel_stride, width) ? with_innermost(tensor, 1)
                                                                                     : tensor;
}

void convolve(const Tensor& narrow, const Tensor& wide, const Tensor& weight, const ConvolutionOptions& options,
              const Epilogue& epilogue) {
  const Tensor source = arrange_channels(wide, options.groups);
  const Tensor filter = arrange_weight(weight, source, options.groups);
  correlate(describe(Correlation::Result::image, source, filter, narrow, options, epilogue));
}

void convolve_transposed(const Tensor& wide, const Tensor& narrow, const Tensor& weight,
                         const ConvolutionOptions& options, const Epilogue& epilogue) {
  const Tensor source = arrange_channels(narrow, options.groups);
  const Tensor filter = arrange_weight(weight, source, options.groups);
  Correlation adjoint = describe(Correlation::Result::image, wide, filter, source, options, epilogue);
  std::swap(adjoint.source, adjoint.image);
  std::swap(adjoint.channels, adjoint.features);
  std::swap(adjoint.filter.channel_stride, adjoint.filter.outer_stride);
  correlate_phases(adjoint, 0);
}

void convolution_weight_gradient(const Tensor& weight, const Tensor& wide, const Tensor& narrow,
                                 const ConvolutionOptions& options) {
  const Tensor source = arrange_channels(wide, options.groups);
  const Tensor image = arrange_channels(narrow, options.groups);
  correlate(describe(Correlation::Result::filter, source, weight, image, options, {}));
}

}  // namespace torch_vk::kernels
