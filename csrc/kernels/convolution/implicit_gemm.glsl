// A correlation as a tiled product, one batch of it for each group. Three matrices take part:
//   patches(pixel, tap and channel), read from the source    image(pixel, feature)    filter(feature, tap and channel)
// The channels of each tap are padded to whole vectors. FORM says which matrix is which operand.
//
// Under a filter of one tap the patches are the source itself, and with FLAT_SOURCE that is a plain matrix. Vectors
// then run along the pixels of a PLANAR_SOURCE or a PLANAR_IMAGE, and otherwise always along channels.
#include "product/interface.glsl"
// Needs `Offset`.
#include "convolution/correlation.glsl"
#include "convolution/image_epilogue.glsl"

#define IMAGE_BY_PIXEL 0    // image = patches @ filter^T, for an image whose features are innermost.
#define IMAGE_BY_FEATURE 1  // image^T = filter @ patches^T, for one whose pixels are.
#define FILTER 2            // filter = image^T @ patches.

struct Arguments {
  Epilogue epilogue;
  ProductArguments product;
  Correlation correlation;
  Divisor padded_channels;
  uint channels;
};
KERNEL_ARGUMENTS(Arguments);

#define geometry args.correlation
#if FORM == IMAGE_BY_PIXEL
#define pixel_count args.product.m
#define feature_count args.product.n
#define column_count args.product.k
#elif FORM == IMAGE_BY_FEATURE
#define pixel_count args.product.n
#define feature_count args.product.m
#define column_count args.product.k
#else
#define pixel_count args.product.k
#define feature_count args.product.m
#define column_count args.product.n
#endif

Data element(Operand operand, uint group, Offset offset) {
  return advance(advance(operand.data, Offset(group) * operand.group_stride), offset);
}

Vector along_pixels(Operand operand, uint group, uint pixel, uint channel, uint channels) {
  const Offset offset = offset_of(operand, pixel_position(geometry, pixel)) + Offset(channel) * operand.channel_stride;
  return Vector(element(operand, group, offset), 1, channel < channels ? int(pixel_count - pixel) : 0);
}

Vector patch_vector(uint group, uint pixel, uint column) {
  const uint step = geometry.source.channel_stride;
#if PLANAR_SOURCE
  return along_pixels(geometry.source, group, pixel, column, args.channels);
#elif FLAT_SOURCE
  return Vector(element(geometry.source, group, Offset(pixel) * geometry.source.strides[0] + Offset(column) * step),
                step, pixel < pixel_count ? int(args.channels - column) : 0);
#else
  uint tap = column;
  const uint channel = split(tap, args.padded_channels);
  Offset offset;
  const bool inside = locate_source(geometry, pixel_position(geometry, pixel), tap_position(geometry, tap), offset);
  const bool exists = all(bvec3(inside, pixel < pixel_count, column < column_count));
  return Vector(element(geometry.source, group, offset + Offset(channel) * step), step,
                exists ? int(args.channels - channel) : 0);
#endif
}

// Within a group.
Offset filter_offset(uint feature, uint column, out uint channel) {
  uint tap = column;
  channel = split(tap, args.padded_channels);
  const Offset of_column =
      offset_of(geometry.weights, tap_position(geometry, tap)) + Offset(channel) * geometry.weights.channel_stride;
  return of_column + Offset(feature) * geometry.weights.outer_stride;
}

Vector filter_vector(uint group, uint feature, uint column, const int along_channels) {
  uint channel;
  const Data first = element(geometry.weights, group, filter_offset(feature, column, channel));
  const bool exists = all(bvec3(feature < feature_count, column < column_count, channel < args.channels));
  if (along_channels != 0)
    return Vector(first, geometry.weights.channel_stride, exists ? int(args.channels - channel) : 0);
  return Vector(first, geometry.weights.outer_stride, exists ? int(feature_count - feature) : 0);
}

// Within a group.
Offset image_offset(uint pixel, uint feature) {
  // Without gaps between its rows and batches, an image needs no coordinates.
  const Offset of_pixel = FLAT_IMAGE != 0 ? Offset(pixel) * geometry.image.strides[0]
                                          : offset_of(geometry.image, pixel_position(geometry, pixel));
  return of_pixel + Offset(feature) * geometry.image.channel_stride;
}

Vector image_vector(uint group, uint pixel, uint feature) {
  if (PLANAR_IMAGE != 0) return along_pixels(geometry.image, group, pixel, feature, feature_count);
  return Vector(element(geometry.image, group, image_offset(pixel, feature)), geometry.image.channel_stride,
                pixel < pixel_count ? int(feature_count - feature) : 0);
}

#if ENGINE != SUM_SPLITS
#if FORM == IMAGE_BY_PIXEL
Vector vector_of_a(uint group, uint m, uint k) { return patch_vector(group, m, k); }
Vector vector_of_b(uint group, uint n, uint k) { return filter_vector(group, n, k, B_ALONG_K); }
#elif FORM == IMAGE_BY_FEATURE
Vector vector_of_a(uint group, uint m, uint k) { return filter_vector(group, m, k, A_ALONG_K); }
Vector vector_of_b(uint group, uint n, uint k) { return patch_vector(group, n, k); }
#else
Vector vector_of_a(uint group, uint m, uint k) { return image_vector(group, k, m); }
Vector vector_of_b(uint group, uint n, uint k) { return patch_vector(group, k, n); }
#endif
#endif

Result result_of(Operand operand, uint group) {
  return advance(Result(operand.data.address), Offset(group) * operand.group_stride);
}

#if FORM == FILTER

Results finish_output(uint group, uint m, uint n, SumValue sums[OUTPUT_WIDTH]) { return Results(sums); }

void store_output(uint group, uint m, uint n, Results results) {
  uint channel;
  const Offset offset = filter_offset(m, n, channel);
  if (channel < args.channels) store(result_of(geometry.weights, group), offset, results.at);
}

#else

uvec2 pixel_and_feature(uint m, uint n) { return FORM == IMAGE_BY_PIXEL ? uvec2(m, n) : uvec2(n, m); }

Results finish_output(uint group, uint m, uint n, SumValue sums[OUTPUT_WIDTH]) {
  Coordinates places[OUTPUT_WIDTH];
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j) {
    const uvec2 at = pixel_and_feature(m, n + j);
    places[j] = image_coordinates(pixel_position(geometry, at.x), group * feature_count + at.y);
  }
  Results results;
  apply_epilogue(args.epilogue, sums, places, results.at);
  return results;
}

void store_output(uint group, uint m, uint n, Results results) {
  const uvec2 at = pixel_and_feature(m, n);
  store(result_of(geometry.image, group), image_offset(at.x, at.y), results.at);
}

#endif

#include "product/product.glsl"
