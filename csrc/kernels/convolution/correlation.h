// The one sum that a convolution and both of its gradients come down to. For each group:
//
//   image(batch, feature, pixel) ~
//       source(batch, channel, pixel * stride + tap * dilation + origin) * filter(feature, channel, tap)
//
// summed over channels and taps to give the image, or over batches and pixels to give the filter.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/launch/layout.h"
#include "kernels/product/epilogue.h"

namespace torch_vk::kernels {

// Spatial dimensions, the innermost first. A two-dimensional convolution leaves the last at its default.
template <class T>
using Spatial = std::array<T, 3>;

// A tensor as the correlation indexes it. Offsets and strides count elements.
struct CorrelationOperand {
  const at::Tensor* tensor;
  int64_t offset = 0;
  int64_t group_stride;
  int64_t outer_stride;    // From one batch to the next; in the filter, from one feature to the next.
  int64_t channel_stride;  // In the image, from one feature to the next.
  Spatial<int64_t> sizes{1, 1, 1};
  Spatial<int64_t> strides{};

  int64_t positions() const { return sizes[0] * sizes[1] * sizes[2]; }
  const void* data() const { return static_cast<const char*>(tensor->const_data_ptr()) + offset * tensor->itemsize(); }
};

struct Correlation {
  enum class Result : uint8_t { image, filter };

  const at::Tensor& output() const { return *(result == Result::image ? image : filter).tensor; }

  Result result;
  int dims;
  int64_t batches, groups, channels, features;  // The last two of one group.
  CorrelationOperand source, filter, image;
  Epilogue epilogue;  // Of the image. Its axes are the spatial dimensions, then all groups' features, then the batch.
  Spatial<int64_t> stride{1, 1, 1};
  Spatial<int64_t> dilation{1, 1, 1};  // Negative for a gradient, which walks the filter backwards.
  Spatial<int64_t> origin{};
  bool in_parts = false;  // As a product's.
};

// As a tiled product, the implicit GEMM.
void correlate_as_product(const Correlation& correlation);

// Mirrors correlation.glsl.
template <int kDims>
struct CorrelationArguments {
  struct Operand {
    Address data;
    uint32_t group_stride, outer_stride, channel_stride;
    std::array<uint32_t, kDims> strides;
  };

  CorrelationArguments(Launch& launch, const Correlation& correlation) {
    const auto describe = [&](const CorrelationOperand& operand, bool written) {
      const at::Tensor& tensor = *operand.tensor;
      Operand described{
          .data = (written ? launch.write(tensor) : launch.read(tensor)) + operand.offset * tensor.itemsize(),
          .group_stride = to_uint(operand.group_stride),
          .outer_stride = to_uint(operand.outer_stride),
          .channel_stride = to_uint(operand.channel_stride)};
      for (int dim = 0; dim < kDims; ++dim) described.strides[dim] = to_uint(operand.strides[dim]);
      return described;
    };
    source = describe(correlation.source, false);
    filter = describe(correlation.filter, correlation.result == Correlation::Result::filter);
    image = describe(correlation.image, correlation.result == Correlation::Result::image);
    for (int dim = 0; dim < kDims; ++dim) {
      pixels[dim] = Divisor(correlation.image.sizes[dim]);
      if (dim + 1 < kDims) taps[dim] = Divisor(correlation.filter.sizes[dim]);
      source_sizes[dim] = to_uint(correlation.source.sizes[dim]);
      stride[dim] = to_uint(correlation.stride[dim]);
      dilation[dim] = static_cast<int32_t>(correlation.dilation[dim]);
      origin[dim] = static_cast<int32_t>(correlation.origin[dim]);
    }
  }

  Operand source, filter, image;
  std::array<Divisor, kDims> pixels;
  std::array<Divisor, kDims - 1> taps;
  std::array<uint32_t, kDims> source_sizes, stride;
  std::array<int32_t, kDims> dilation, origin;
};

// Calls `body` with the number of dimensions as a compile-time constant.
void with_dims(int dims, auto body) {
  dims == 2 ? body(std::integral_constant<int, 2>()) : body(std::integral_constant<int, 3>());
}

// Whether an offset into one of the tensors may pass 32 bits.
bool is_large(const Correlation& correlation);

// Whether the operand is contiguous along `stride`, one of its members, and all its other strides and its start
// are multiples of `width` elements.
bool has_aligned_vectors(const CorrelationOperand& operand, const int64_t& stride, int64_t width);

// Whether vectors of pixels, in the order of their flat index, are contiguous and aligned.
bool has_pixel_vectors(const CorrelationOperand& image, int64_t width);

}  // namespace torch_vk::kernels
