// Region-of-interest pooling. By MODE, a thread owns:
//   MAXIMUM           a bin, and takes the first of its greatest pixels
//   AVERAGE           a bin, and averages the channel that goes with its position
//   AVERAGE_BACKWARD  a pixel, and gathers from that channel's bin of every region
#include "lib/bounds.glsl"
#include "lib/layout.glsl"
#include "lib/math.glsl"

#define MAXIMUM 0
#define AVERAGE 1
#define AVERAGE_BACKWARD 2

#define T DataValue

struct Shape {
  Divisor columns, rows, channels;
  uint batch;
};

struct Arguments {
  Data source;
  Data target;
  Place places;
  Box boxes;
  Bounds bounds;
  T scale;
  Shape images;
  Shape bins;
  uint count;
};
KERNEL_ARGUMENTS(Arguments);

// It stays in range whatever the region is, because lavapipe loads once more after a loop has ended.
T box_number(uint region, uint i) { return T(load(args.boxes, uint64_t(min(region, args.bins.batch - 1)) * 5 + i)); }

// Halves round away from zero.
int nearest_pixel(uint region, uint i) {
  precise T x = box_number(region, i) * args.scale;
  return int(clamp(trunc(x) + trunc(2 * (x - trunc(x))), -5e8, 5e8));
}

// A bin's first pixel along x (0) or y (1), and the end. As in torchvision, a maximum takes in the region's far edge,
// and an average, though not its gradient, leaves out the image's.
uvec2 pixels_of(uint region, uint axis, uint bin) {
  const int start = nearest_pixel(region, 1 + axis);
  const int extent = max(nearest_pixel(region, 3 + axis) - start + int(MODE == MAXIMUM), 1);
  const T bin_size = div(T(extent), T(axis == 0 ? args.bins.columns.value : args.bins.rows.value));
  const int size = int(axis == 0 ? args.images.columns.value : args.images.rows.value);
  return uvec2(clamp(start + ivec2(floor(bin * bin_size), ceil((bin + 1) * bin_size)), 0, size - int(MODE == AVERAGE)));
}

T area(uvec2 xs, uvec2 ys) { return T(max((xs[1] - xs[0]) * (ys[1] - ys[0]), 1)); }

#if MODE == AVERAGE_BACKWARD

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint image = index;
  const uint x = split(image, args.images.columns);
  const uint y = split(image, args.images.rows);
  const uint channel = split(image, args.images.channels);
  uint rest = channel;
  const uint column = split(rest, args.bins.columns);
  const uint row = split(rest, args.bins.rows);

  T sum = 0;
  for (uint region = 0; region < args.bins.batch; ++region) {
    const int64_t its_image = int64_t(box_number(region, 0));
    if (!in_bounds(args.bounds, its_image, int64_t(args.images.batch)) || its_image != image) continue;
    const uvec2 xs = pixels_of(region, 0, column), ys = pixels_of(region, 1, row);
    if (x >= xs[0] && x < xs[1] && y >= ys[0] && y < ys[1]) {
      sum += load(args.source, uint64_t(region) * args.images.channels.value + channel) / area(xs, ys);
    }
  }
  store(args.target, index, sum);
}

#else

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint region = index;
  const uint column = split(region, args.bins.columns);
  const uint row = split(region, args.bins.rows);
  uint channel = split(region, args.bins.channels);
  if (MODE == AVERAGE) channel = index - region * args.images.channels.value;

  const int64_t image = int64_t(box_number(region, 0));
  const uvec2 xs = pixels_of(region, 0, column);
  const uvec2 ys = in_bounds(args.bounds, image, int64_t(args.images.batch)) ? pixels_of(region, 1, row) : uvec2(0);
  const uint width = args.images.columns.value;
  const Data plane =
      advance(args.source, (image * args.images.channels.value + channel) * args.images.rows.value * width);

  T result = MODE == MAXIMUM && xs[0] < xs[1] && ys[0] < ys[1] ? -uintBitsToFloat(0x7f7fffffu) : 0;
  int place = -1;
  for (uint y = ys[0]; y < ys[1]; ++y) {
    for (uint x = xs[0]; x < xs[1]; ++x) {
      const T value = load(plane, y * width + x);
      if (MODE == AVERAGE) {
        result += value;
      } else if (value > result) {
        result = value;
        place = int(y * width + x);
      }
    }
  }
  store(args.target, index, MODE == AVERAGE ? result / area(xs, ys) : result);
#if MODE == MAXIMUM
  store(args.places, index, place);
#endif
}

#endif
