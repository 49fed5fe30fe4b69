// A correlation whose groups each have one channel and one feature. A thread owns WIDTH adjacent groups.
//
// For the image, it owns PIXELS pixels, which share each weight that it loads. For the filter, it owns TAPS taps, and
// sums every `slices`-th pixel into one slice of `partial_sums`, for the launcher to add up.
// With GROUPS_INNERMOST, neighbouring threads take neighbouring groups, and otherwise neighbouring pixels.
#if LARGE
#define Offset uint64_t
#else
#define Offset uint
#endif
#define OUTPUT_WIDTH WIDTH
#include "convolution/correlation.glsl"

struct Arguments {
  Epilogue epilogue;
  Correlation correlation;
  Sum partial_sums;
  Divisor inner;  // How many threads lie along the innermost of the two axes.
  uint groups, pixels, taps, slices;
};
KERNEL_ARGUMENTS(Arguments);

#define geometry args.correlation

void load_groups(Operand operand, uint group, Offset offset, bool exists, out SumValue values[WIDTH]) {
  uvec4 bits = uvec4(0);
  if (exists)
    bits = load_bits(advance(operand.data, offset + Offset(group) * operand.group_stride).address, WIDTH * DataSize);
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    values[j] = unpack(operand.data, bits, j);
}

void add_source_times(SumValue factors[WIDTH], uint group, Position pixel, Position tap, bool exists,
                      inout SumValue sums[WIDTH]) {
  Offset offset;
  const bool inside = locate_source(geometry, pixel, tap, offset);
  SumValue values[WIDTH];
  load_groups(geometry.source, group, offset, all(bvec2(exists, inside)), values);
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    sums[j] += values[j] * factors[j];
}

#if RESULT_IS_IMAGE

void compute(uint group, uint slice) {
  // Either way, a subgroup's loads for one i are adjacent in memory.
  const uint first = GROUPS_INNERMOST != 0 ? slice * PIXELS : slice / 32 * 32 * PIXELS + slice % 32;
  const uint step = GROUPS_INNERMOST != 0 ? 1 : 32;
  // Past the end, a thread gives the epilogue the last pixel again, and drops the result.
  Position pixels[PIXELS];
  SumValue sums[PIXELS][WIDTH];
  UNROLL for (uint i = 0; i < PIXELS; ++i) {
    pixels[i] = pixel_position(geometry, min(first + i * step, args.pixels - 1));
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      sums[i][j] = SumValue(0);
  }
  for (uint index = 0; index < args.taps; ++index) {
    const Position tap = tap_position(geometry, index);
    SumValue weights[WIDTH];
    load_groups(geometry.weights, group, offset_of(geometry.weights, tap), true, weights);
    UNROLL for (uint i = 0; i < PIXELS; ++i) {
      add_source_times(weights, group, pixels[i], tap, first + i * step < args.pixels, sums[i]);
    }
  }
  // Nothing is stored until all the pixels are finished, so that they share the loads of a bias.
  ResultValue results[PIXELS][WIDTH];
  UNROLL for (uint i = 0; i < PIXELS; ++i) {
    Coordinates places[WIDTH];
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      places[j] = image_coordinates(pixels[i], group + j);
    apply_epilogue(args.epilogue, sums[i], places, results[i]);
  }
  UNROLL for (uint i = 0; i < PIXELS; ++i) {
    const Offset offset = offset_of(geometry.image, pixels[i]) + Offset(group) * geometry.image.group_stride;
    if (first + i * step < args.pixels) store(Result(geometry.image.data.address), offset, results[i]);
  }
}

#else

void compute(uint group, uint slice) {
  const uint first_tap = group_id().y * TAPS;
  SumValue sums[TAPS][WIDTH];
  UNROLL for (uint i = 0; i < TAPS * WIDTH; ++i)
    sums[i / WIDTH][i % WIDTH] = SumValue(0);
  for (uint index = slice; index < args.pixels; index += args.slices) {
    const Position pixel = pixel_position(geometry, index);
    SumValue gradients[WIDTH];
    load_groups(geometry.image, group, offset_of(geometry.image, pixel), true, gradients);
    UNROLL for (uint i = 0; i < TAPS; ++i) {
      add_source_times(gradients, group, pixel, tap_position(geometry, first_tap + i), first_tap + i < args.taps,
                       sums[i]);
    }
  }
  UNROLL for (uint i = 0; i < TAPS; ++i) {
    const uint64_t row = uint64_t(slice) * args.taps + first_tap + i;
    if (first_tap + i < args.taps) store(args.partial_sums, row * args.groups + group, sums[i]);
  }
}

#endif

void main() {
  uint outer = group_id().x * THREADS + thread_id();
  const uint inner = split(outer, args.inner);
  const uint group = (GROUPS_INNERMOST != 0 ? inner : outer) * WIDTH;
  const uint slice = GROUPS_INNERMOST != 0 ? outer : inner;
  if (group < args.groups && slice < args.slices) compute(group, slice);
}
