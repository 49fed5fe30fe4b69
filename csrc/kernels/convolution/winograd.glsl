// A correlation with a 3 x 3 filter, by Winograd's algorithm. `geometry` counts tiles of 2 x 2 pixels, not pixels.
// The operands are transformed on their way into shared memory, and the sums on their way out. Rows are features.
//
// For the image, columns are tiles, k runs over channels, and `workspace` holds the points of winograd_filter.glsl.
// For the filter, columns are channels, and each of the grid's splits sums k_per_split tiles into its own part of
// `workspace`, which is [split, feature, channel, tap].
// A PLANAR operand has its pixels innermost. SUMS_PLAINLY leaves only the plain sum, as a stand-in.
#define DIMS 2
#define Offset uint64_t
#include "convolution/correlation.glsl"
#include "convolution/image_epilogue.glsl"
#include "convolution/winograd_transforms.glsl"

struct Arguments {
  Epilogue epilogue;
  Correlation correlation;
  Sum workspace;
  uint groups, features, channels, tiles;
  uint pixels[2];
  uint k_per_split;
  uint flipped;
};
KERNEL_ARGUMENTS(Arguments);

#define geometry args.correlation

const bool A_ALONG_K = RESULT_IS_IMAGE == 0 && PLANAR_IMAGE != 0;
const bool B_ALONG_K = (RESULT_IS_IMAGE == 0) == (PLANAR_SOURCE != 0);
#include "convolution/winograd_products.glsl"

// A square of elements in one channel. A bit says whether each exists, four to a row.
struct Square {
  Data first;
  uvec2 strides;
  uint exists;
};

Square square_at(Operand operand, const int planar, uint batch, uint channel, ivec2 corner, uint sizes[2],
                 bool exists) {
  const uvec2 strides = uvec2(planar != 0 ? 1 : operand.strides[0], operand.strides[1]);
  const Offset offset = Offset(group_id().z) * operand.group_stride + Offset(batch) * operand.outer_stride +
                        Offset(corner.x) * strides.x + Offset(corner.y) * strides.y;
  uvec2 inside = uvec2(0);
  UNROLL for (int i = 0; i < 4; ++i)
    inside |= uvec2(uint(corner.x + i) < sizes[0] ? 1 << i : 0, uint(corner.y + i) < sizes[1] ? 1 << 4 * i : 0);
  return Square(advance(advance(operand.data, offset), Offset(channel) * operand.channel_stride), strides,
                exists ? inside.x * inside.y : 0);
}

ivec2 first_pixel(Position tile) { return 2 * ivec2(tile.at[0], tile.at[1]); }

Square patch_of(uint tile, uint channel) {
  const Position position = pixel_position(geometry, tile);
  return square_at(geometry.source, PLANAR_SOURCE, position.outer, channel,
                   first_pixel(position) + ivec2(geometry.origin[0], geometry.origin[1]), geometry.source_sizes,
                   all(bvec2(tile < args.tiles, channel < args.channels)));
}

Square pixels_of(uint tile, uint feature) {
  const Position position = pixel_position(geometry, tile);
  return square_at(geometry.image, PLANAR_IMAGE, position.outer, feature, first_pixel(position), args.pixels,
                   all(bvec2(tile < args.tiles, feature < args.features)));
}

bool has(Square square, uint x, uint y) { return (square.exists & 1u << 4 * y + x) != 0; }
Data element(Square square, uint x, uint y) {
  return advance(advance(square.first, Offset(y) * square.strides.y), Offset(x) * square.strides.x);
}

// A square is loaded as bits, so that nothing waits for it until it is unpacked.
#define DEFINE_SQUARE(SIDE)                                                                                          \
  uint[SIDE * SIDE] load_##SIDE(Square square) {                                                                     \
    uint bits[SIDE * SIDE];                                                                                          \
    UNROLL for (uint i = 0; i < SIDE * SIDE; ++i) {                                                                  \
      const uint64_t address = element(square, i % SIDE, i / SIDE).address;                                          \
      bits[i] = has(square, i % SIDE, i / SIDE) ? load_bits(address, DataSize).x : 0;                                \
    }                                                                                                                \
    return bits;                                                                                                     \
  }                                                                                                                  \
  mat##SIDE unpacked(uint bits[SIDE * SIDE]) {                                                                       \
    mat##SIDE values;                                                                                                \
    UNROLL for (uint i = 0; i < SIDE * SIDE; ++i) values[i / SIDE][i % SIDE] = unpack(Data(0ul), uvec4(bits[i]), 0); \
    return values;                                                                                                   \
  }
DEFINE_SQUARE(2)
DEFINE_SQUARE(4)

uint next_b[PLACES(B)][16];

// The transforms subtract, so an infinity would come out as NaN, and a large sum might overflow early. `finish`
// therefore takes results that are not finite from the plain sum, which can stop once all of them are NaN.
bool is_finite(float x) { return abs(x) <= 3.402823466e38; }

#if RESULT_IS_IMAGE

uvec4 next_a[A_SIZE / THREADS];

uvec2 range_of_k() { return uvec2(0, args.channels); }

void fetch(uvec2 corner, uint k) {
  const uint64_t block = group_id().z * ceil_div(args.features, TILE_M) + corner.x / TILE_M;
  const Sum points = advance(args.workspace, (block * args.k_per_split + k) * 16 * TILE_M + 4 * thread_id());
  UNROLL for (uint i = 0; i < A_SIZE / THREADS; ++i)
    next_a[i] = load_bits(advance(points, 4 * i * THREADS).address, 16);
  FOR_EACH_PLACE(B, next_b[i] = load_4(patch_of(corner.y + at.x, k + at.y)));
}

void stage_a() {
  UNROLL for (uint i = 0; i < A_SIZE / THREADS; ++i)
    fours[i * THREADS + thread_id()] = uintBitsToFloat(next_a[i]);
}

mat2 plain_sums(uint feature, uint tile) {
  vec4 totals = vec4(0);
  for (uint channel = 0; channel < args.channels && !all(isnan(totals)); ++channel) {
    const mat4 source = unpacked(load_4(patch_of(tile, channel)));
    const mat3 taps = load_taps(geometry.weights, group_id().z, feature, channel, args.flipped != 0);
    UNROLL for (uint i = 0; i < 36; ++i) {
      const uint pixel = i % 4, x = i / 4 % 3, y = i / 12;
      totals[pixel] += source[pixel / 2 + y][pixel % 2 + x] * taps[y][x];
    }
  }
  return mat2(totals);
}

void finish(uint feature, uint tile, mat4 points) {
  if (feature >= args.features || tile >= args.tiles) return;
  mat2 totals = pixels_from_points(points);
  if (!is_finite(totals[0].x + totals[0].y + totals[1].x + totals[1].y)) totals = plain_sums(feature, tile);
  const Position position = pixel_position(geometry, tile);
  const Result image =
      advance(Result(geometry.image.data.address),
              Offset(group_id().z) * geometry.image.group_stride + Offset(feature) * geometry.image.channel_stride);
  UNROLL_EPILOGUE for (uint i = 0; i < 4; i += OUTPUT_WIDTH) {
    const Position pixel = Position(uint[](2 * position.at[0] + i % 2, 2 * position.at[1] + i / 2), position.outer);
    if (pixel.at[0] >= args.pixels[0] || pixel.at[1] >= args.pixels[1]) continue;
    const vec2 row = i < 2 ? totals[0] : totals[1];
    float values[OUTPUT_WIDTH];
    Coordinates places[OUTPUT_WIDTH];
    UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j) {
      values[j] = (i + j) % 2 == 0 ? row.x : row.y;
      places[j] = image_coordinates(pixel, group_id().z * args.features + feature);
      places[j].at[0] += j;
    }
    ResultValue results[OUTPUT_WIDTH];
    apply_epilogue(args.epilogue, values, places, results);
    store(image, offset_of(geometry.image, pixel), results);
  }
}

#else

uint next_a[PLACES(A)][4];

uvec2 range_of_k() { return min(uvec2(group_id().y, group_id().y + 1) * args.k_per_split, args.tiles); }

void fetch(uvec2 corner, uint k) {
  FOR_EACH_PLACE(A, next_a[i] = load_2(pixels_of(k + at.y, corner.x + at.x)));
  FOR_EACH_PLACE(B, next_b[i] = load_4(patch_of(k + at.y, corner.y + at.x)));
}

void stage_a() { FOR_EACH_PLACE(A, stage_points(A, at, to_points(unpacked(next_a[i])))); }

bool is_all_nan(mat3 x) { return all(bvec3(all(isnan(x[0])), all(isnan(x[1])), all(isnan(x[2])))); }

mat3 plain_sums(uint feature, uint channel) {
  mat3 totals = mat3(0);
  for (uint tile = range_of_k().x; tile < range_of_k().y && !is_all_nan(totals); ++tile) {
    const Square square = pixels_of(tile, feature);
    const mat2 pixels = unpacked(load_2(square));
    const mat4 source = unpacked(load_4(patch_of(tile, channel)));
    UNROLL for (uint i = 0; i < 36; ++i) {
      const uvec2 pixel = uvec2(i / 9 % 2, i / 18), tap = uvec2(i % 3, i / 3 % 3);
      if (has(square, pixel.x, pixel.y))
        totals[tap.y][tap.x] += source[pixel.y + tap.y][pixel.x + tap.x] * pixels[pixel.y][pixel.x];
    }
  }
  return totals;
}

void finish(uint feature, uint channel, mat4 points) {
  if (feature >= args.features || channel >= args.channels) return;
  mat3 totals = taps_from_points(points);
  if (!is_finite(dot(totals[0] + totals[1] + totals[2], vec3(1)))) totals = plain_sums(feature, channel);
  const uint64_t row = (uint64_t(group_id().y) * args.groups + group_id().z) * args.features + feature;
  UNROLL for (uint tap = 0; tap < 9; ++tap)
    store(args.workspace, (row * args.channels + channel) * 9 + tap, totals[tap / 3][tap % 3]);
}

#endif

void stage_fetched() {
  barrier();
  stage_a();
  FOR_EACH_PLACE(B, stage_points(B, at, to_points(unpacked(next_b[i]))));
  barrier();
}

void main() {
  const uint blocks = ceil_div(args.features, TILE_M);
  const uvec2 corner = uvec2(group_id().x % blocks * TILE_M, group_id().x / blocks * TILE_N), range = range_of_k();
#ifdef SUMS_PLAINLY
  for (uint index = thread_id(); index < TILE_M * TILE_N; index += THREADS)
    finish(corner.x + index / TILE_N, corner.y + index % TILE_N, mat4(uintBitsToFloat(0x7f800000u)));
#else
  clear_sums();
  fetch(corner, range.x);
  // The last step stands apart, as in product/tiled.glsl.
  for (uint k = range.x + TILE_K; k < range.y; k += TILE_K) {
    stage_fetched();
    fetch(corner, k);
    multiply();
  }
  stage_fetched();
  multiply();

  [[dont_unroll]] for (uint round = 0; round < PART_M / ROUND; ++round) {
    share_sums(round);
    [[dont_unroll]] for (uint index = thread_id(); index < ROUND_ROWS * TILE_N; index += THREADS) {
      const bool along_rows = RESULT_IS_IMAGE != 0 && PLANAR_IMAGE == 0;
      const uvec2 at =
          along_rows ? uvec2(index % ROUND_ROWS, index / ROUND_ROWS) : uvec2(index / TILE_N, index % TILE_N);
      finish(corner.x + shared_row(round, at.x), corner.y + at.y, shared_sums(at.x, at.y));
    }
  }
#endif
}
