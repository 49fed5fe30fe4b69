// Region-of-interest align. Going forward, a thread owns one bin of CHANNELS channels.
// Going BACKWARD it owns a pixel of them, and gathers: its group, a tile TILE_WIDTH wide, finds the regions that reach
// the tile, and then takes those in order. A sample's weight is a product of one for each axis.
// BY_POSITION, the images have a channel for each bin of each of the `channels`.
#include "lib/bounds.glsl"
#include "lib/layout.glsl"
#include "lib/math.glsl"

#define T DataValue

struct Arguments {
  Data images;  // Backward, this and the next are gradients.
  Data bins;
  Box boxes;
  Bounds bounds;
  uint64_t image_stride;
  T scale;
  Divisor columns, rows, slabs;  // Of bins going forward, and of tiles going backward.
  uint count;
  uint batch, channels, height, width;
  uint channel_stride, row_stride, column_stride;
  uint regions, bin_rows, bin_columns;
  uint samples, aligned;
};
KERNEL_ARGUMENTS(Arguments);

// One axis of a region, in pixels.
struct Axis {
  T start;
  T bin_size;
  uint samples;  // In a bin.
  uint size;     // Of the image.
};

// It stays in range whatever the region is, because lavapipe loads once more after a loop has ended.
T box_number(uint region, uint i) { return T(load(args.boxes, uint64_t(min(region, args.regions - 1)) * 5 + i)); }

// Where the region starts along x (0) or y (1), and its length.
void find_extent(uint region, uint axis, out T start, out T extent) {
  const T shift = args.aligned != 0 ? 0.5 : 0;
  precise T low = box_number(region, 1 + axis) * args.scale - shift;
  precise T high = box_number(region, 3 + axis) * args.scale - shift;
  start = low;
  extent = args.aligned != 0 ? high - low : max(high - low, 1);
}

Axis axis_of(uint region, uint axis) {
  T start, extent;
  find_extent(region, axis, start, extent);
  const T bin_size = div(extent, T(axis == 0 ? args.bin_columns : args.bin_rows));
  const uint adaptive = bin_size > 0 ? uint(min(ceil(bin_size), 1e9)) : 0;
  return Axis(start, bin_size, args.samples != 0 ? args.samples : adaptive, axis == 0 ? args.width : args.height);
}

// Which of `count` cells, laid from `start` on, may meet [low, high]: the first, and the end.
uvec2 cells_meeting(T start, T cell_size, uint count, T low, T high) {
  const T a = (low - start) / cell_size, b = (high - start) / cell_size;
  if (isnan(a) || isnan(b)) return uvec2(0, isfinite(start) && isfinite(cell_size) ? count : 0);
  return min(uvec2(clamp(floor(min(a, b)), 0, 2e9), clamp(floor(max(a, b)) + 1, 0, 2e9)), count);
}

// This keeps the work within the image's size, however large the region is.
uvec2 samples_meeting(Axis axis, uint bin, T low, T high) {
  return cells_meeting(axis.start + bin * axis.bin_size, axis.bin_size / axis.samples, axis.samples, low, high);
}

// Returns whether the sample counts. One within a pixel of the image moves onto its border.
bool place_sample(Axis axis, uint bin, uint i, out T position) {
  precise T exact = axis.start + bin * axis.bin_size + div((i + 0.5) * axis.bin_size, T(axis.samples));
  position = clamp(exact, 0, T(axis.size - 1));
  return exact >= -1 && exact <= axis.size;
}

T share(Axis x, Axis y) { return reciprocal(max(T(x.samples) * T(y.samples), 1)); }

Data bins_of(uint region, uint channel) {
  return advance(args.bins, (uint64_t(region) * args.channels + channel) * args.bin_rows * args.bin_columns);
}

#if !BACKWARD

void main() {
  uint region = group_id().x * THREADS + thread_id();
  if (region >= args.count) return;
  const uint column = split(region, args.columns);
  const uint row = split(region, args.rows);
  const uint first_channel = split(region, args.slabs) * CHANNELS;
  const Axis x = axis_of(region, 0), y = axis_of(region, 1);
  const int64_t image = int64_t(box_number(region, 0));
  const uvec2 ys =
      in_bounds(args.bounds, image, int64_t(args.batch)) ? samples_meeting(y, row, -2, y.size + 1) : uvec2(0);
  const uvec2 xs = samples_meeting(x, column, -2, x.size + 1);

  T sums[CHANNELS];
  UNROLL for (uint c = 0; c < CHANNELS; ++c)
    sums[c] = 0;
  for (uint i = ys[0]; i < ys[1]; ++i) {
    T down, across;
    if (!place_sample(y, row, i, down)) continue;
    const uvec2 rows = min(uint(down) + uvec2(0, 1), y.size - 1) * args.row_stride;
    for (uint j = xs[0]; j < xs[1]; ++j) {
      if (!place_sample(x, column, j, across)) continue;
      const uvec2 columns = min(uint(across) + uvec2(0, 1), x.size - 1) * args.column_stride;
      const T low = fract(down), right = fract(across);
      UNROLL for (uint c = 0; c < CHANNELS; ++c) {
        uint channel = min(first_channel + c, args.channels - 1);
        if (BY_POSITION != 0) channel = (channel * args.bin_rows + row) * args.bin_columns + column;
        const Data plane = advance(args.images, image * args.image_stride + channel * args.channel_stride);
        sums[c] +=
            (1 - low) * ((1 - right) * load(plane, rows[0] + columns[0]) + right * load(plane, rows[0] + columns[1])) +
            low * ((1 - right) * load(plane, rows[1] + columns[0]) + right * load(plane, rows[1] + columns[1]));
      }
    }
  }
  UNROLL for (uint c = 0; c < CHANNELS; ++c) {
    if (first_channel + c < args.channels) {
      store(bins_of(region, first_channel + c), row * args.bin_columns + column, sums[c] * share(x, y));
    }
  }
}

#else

const uint TILE_HEIGHT = THREADS / TILE_WIDTH;
const uint WORDS = 32;
#define REACH T(1.01)  // Of a sample, in pixels, with room for rounding.

// A bit for each of a run of regions that reaches the tile.
shared uint reaching[WORDS];

bool reaches(uint region, uint axis, uint first, uint count) {
  T start, extent;
  find_extent(region, axis, start, extent);
  return min(start, start + extent) <= first + count && max(start, start + extent) >= first - REACH;
}

// What the samples of a bin take from a pixel.
T weight_of(Axis axis, uint bin, uint pixel) {
  const uvec2 samples = samples_meeting(axis, bin, pixel - REACH, pixel + REACH);
  T weight = 0, position;
  for (uint i = samples[0]; i < samples[1]; ++i) {
    if (place_sample(axis, bin, i, position)) weight += max(1 - abs(position - pixel), 0);
  }
  return weight;
}

void gather(uint region, uvec2 pixel, uint first_channel, inout T sums[CHANNELS]) {
  const Axis x = axis_of(region, 0), y = axis_of(region, 1);
#if BY_POSITION
  const uvec2 columns = first_channel % args.bin_columns + uvec2(0, 1);
  const uvec2 rows = first_channel / args.bin_columns % args.bin_rows + uvec2(0, 1);
  first_channel /= args.bin_columns * args.bin_rows;
#else
  const uvec2 rows = cells_meeting(y.start, y.bin_size, args.bin_rows, pixel.y - REACH, pixel.y + REACH);
  const uvec2 columns = cells_meeting(x.start, x.bin_size, args.bin_columns, pixel.x - REACH, pixel.x + REACH);
#endif
  for (uint row = rows[0]; row < rows[1]; ++row) {
    const T row_weight = weight_of(y, row, pixel.y) * share(x, y);
    for (uint column = columns[0]; column < columns[1]; ++column) {
      const T weight = row_weight * weight_of(x, column, pixel.x);
      if (weight == 0) continue;
      UNROLL for (uint c = 0; c < CHANNELS; ++c) {
        sums[c] +=
            weight * load(bins_of(region, min(first_channel + c, args.channels - 1)), row * args.bin_columns + column);
      }
    }
  }
}

void main() {
  uint image = group_id().x;
  uvec2 corner;
  corner.x = split(image, args.columns) * TILE_WIDTH;
  corner.y = split(image, args.rows) * TILE_HEIGHT;
  const uint first_channel = split(image, args.slabs) * CHANNELS;
  const uvec2 pixel = corner + uvec2(thread_id() % TILE_WIDTH, thread_id() / TILE_WIDTH);
  const bool inside = pixel.x < args.width && pixel.y < args.height;

  T sums[CHANNELS];
  UNROLL for (uint c = 0; c < CHANNELS; ++c)
    sums[c] = 0;
  for (uint first = 0; first < args.regions; first += WORDS * 32) {
    const uint count = min(args.regions - first, WORDS * 32);
    if (thread_id() < WORDS) reaching[thread_id()] = 0;
    barrier();
    for (uint i = thread_id(); i < count; i += THREADS) {
      const int64_t its_image = int64_t(box_number(first + i, 0));
      if (in_bounds(args.bounds, its_image, int64_t(args.batch)) && its_image == image &&
          reaches(first + i, 0, corner.x, TILE_WIDTH) && reaches(first + i, 1, corner.y, TILE_HEIGHT)) {
        atomicOr(reaching[i / 32], 1u << i % 32);
      }
    }
    barrier();
    for (uint word = 0; inside && word * 32 < count; ++word) {
      for (uint bits = reaching[word]; bits != 0; bits &= bits - 1) {
        gather(first + word * 32 + findLSB(bits), pixel, first_channel, sums);
      }
    }
    barrier();
  }

  const Data place =
      advance(args.images, image * args.image_stride + pixel.y * args.row_stride + pixel.x * args.column_stride);
  UNROLL for (uint c = 0; c < CHANNELS; ++c) {
    const bool exists = BY_POSITION != 0 || first_channel + c < args.channels;
    if (inside && exists) store(place, (first_channel + c) * args.channel_stride, sums[c]);
  }
}

#endif
