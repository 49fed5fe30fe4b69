#include "kernels/convolution/correlation.h"
#include "kernels/product/product.h"

namespace torch_vk::kernels {
namespace {

// Mirrors implicit_gemm.glsl.
enum class Form : uint8_t { image_by_pixel, image_by_feature, filter };

template <int kDims>
struct Arguments {
  CorrelationArguments<kDims> correlation;
  Divisor padded_channels;
  uint32_t channels;
};

// How many of the operand's pixels, from the first on, lie one stride apart.
int64_t evenly_spaced_pixels(const CorrelationOperand& image, int64_t batches) {
  int64_t count = image.sizes[0];
  for (size_t dim = 1; dim <= image.sizes.size(); ++dim) {
    const bool batch = dim == image.sizes.size();
    const int64_t size = batch ? batches : image.sizes[dim];
    if (size > 1 && (batch ? image.outer_stride : image.strides[dim]) != count * image.strides[0]) break;
    count *= size;
  }
  return count;
}

}  // namespace

bool has_pixel_vectors(const CorrelationOperand& image, int64_t width) {
  const bool planes_are_dense = evenly_spaced_pixels(image, 1) == image.positions();
  CorrelationOperand flat = image;
  if (planes_are_dense) flat.strides[1] = flat.strides[2] = 0;
  return (planes_are_dense ? image.positions() : image.sizes[0]) % width == 0 &&
         has_aligned_vectors(flat, flat.strides[0], width);
}

void correlate_as_product(const Correlation& correlation) {
  static constexpr KernelTemplate kShader{.name = "convolution", .file = "convolution/implicit_gemm.glsl"};
  const CorrelationOperand &source = correlation.source, &filter = correlation.filter, &image = correlation.image;
  const c10::ScalarType dtype = source.tensor->scalar_type();
  const int64_t width = vector_width(dtype);
  const int64_t pixels = correlation.batches * image.positions();
  const int64_t padded_channels = round_up(correlation.channels, width);
  const int64_t columns = filter.positions() * padded_channels;

  const auto access = [&](const CorrelationOperand& operand, const int64_t& stride, int64_t length) {
    return !has_aligned_vectors(operand, stride, width) ? VectorAccess::scattered
           : length % width == 0                        ? VectorAccess::whole
                                                        : VectorAccess::ragged;
  };
  const bool pointwise = filter.positions() == 1 && source.sizes == image.sizes &&
                         correlation.origin == Spatial<int64_t>{} && correlation.stride == Spatial<int64_t>{1, 1, 1};
  const auto is_planar = [&](const CorrelationOperand& operand) {
    return pointwise && has_pixel_vectors(operand, width);
  };
  const bool planar_source = is_planar(source);
  const bool planar_image = correlation.result == Correlation::Result::filter && is_planar(image);
  const VectorAccess source_access =
      planar_source ? VectorAccess::whole : access(source, source.channel_stride, correlation.channels);
  const VectorAccess image_access =
      planar_image ? VectorAccess::whole : access(image, image.channel_stride, correlation.features);
  const VectorAccess filter_access = access(filter, filter.channel_stride, correlation.channels);
  const ProductOperand filter_operand =
      filter.outer_stride == 1
          ? ProductOperand{.along_k = false, .access = access(filter, filter.outer_stride, correlation.features)}
          : ProductOperand{.along_k = true, .access = filter_access};

  Form form = Form::filter;
  Product product{.dtype = dtype,
                  .result = correlation.output().scalar_type(),
                  .batches = correlation.groups,
                  .large = is_large(correlation),
                  .convolves = true,
                  .in_parts = correlation.in_parts && dtype == at::kFloat,
                  .position_registers = 2 * correlation.dims - 1};
  if (correlation.result == Correlation::Result::filter) {
    product.m = correlation.features, product.n = columns, product.k = pixels;
    product.a = {.along_k = planar_image, .access = image_access};
    product.b = {.along_k = planar_source, .access = source_access};
    product.output_in_vectors = filter_access == VectorAccess::whole;
  } else if (image.channel_stride == 1) {
    form = Form::image_by_pixel;
    product.m = pixels, product.n = correlation.features, product.k = columns;
    product.a = {.along_k = !planar_source, .access = source_access};
    product.b = filter_operand;
    product.output_in_vectors = image_access == VectorAccess::whole;
    product.output_axis = correlation.dims;
  } else {
    form = Form::image_by_feature;
    product.m = correlation.features, product.n = pixels, product.k = columns;
    product.a = filter_operand;
    product.b = {.along_k = !planar_source, .access = source_access};
    product.output_in_vectors = has_pixel_vectors(image, width);
    // Otherwise a vector may go on into the next row.
    if (image.sizes[0] % width == 0) product.output_axis = 0;
  }

  const bool flat_image = evenly_spaced_pixels(image, correlation.batches) == pixels;
  const bool flat_source = pointwise && evenly_spaced_pixels(source, correlation.batches) == pixels;
  const auto describe = [&](Launch& launch, Variant& variant, ArgumentPack& arguments) {
    variant.defines.append({{"DIMS", correlation.dims},
                            {"FORM", form},
                            {"FLAT_IMAGE", flat_image},
                            {"FLAT_SOURCE", flat_source},
                            {"PLANAR_SOURCE", planar_source},
                            {"PLANAR_IMAGE", planar_image}});
    with_dims(correlation.dims, [&](auto dims) {
      arguments.add(Arguments<dims()>{.correlation = {launch, correlation},
                                      .padded_channels = Divisor(padded_channels),
                                      .channels = to_uint(correlation.channels)});
    });
  };
  launch_product(kShader, source.tensor->device(), product, correlation.epilogue, describe);
}

}  // namespace torch_vk::kernels
