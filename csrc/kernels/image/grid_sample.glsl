// Interpolates among the pixels around each point of a grid of DIMS dimensions: TAPS of them along each axis, which
// is 1 for nearest, 2 for linear and 4 for cubic. A thread owns one point. By MODE, it writes:
//   SAMPLE     the value of a few channels
//   GRADIENT   the point's gradient, summed over all channels
//   LIST_TAPS  each pixel's place and weight, by which the image's gradient is then scattered
#include "lib/layout.glsl"
#include "lib/math.glsl"

#define SAMPLE 0
#define GRADIENT 1
#define LIST_TAPS 2

#define BORDER 1
#define REFLECTION 2

#define Real DataValue

struct Arguments {
  Data image;
  Data grid;     // Contiguous, as are all that follow.
  Data outputs;  // Or their gradient.
  Data grad_grid;
  Index places;
  Weight weights;
  uint64_t batch_stride;
  uint64_t channel_stride;
  uint sizes[3];  // Width first, as in the grid.
  uint strides[3];
  Divisor points;  // In one image.
  uint count;
  uint channels;
  uint channels_per_thread;
  uint padding;
  uint align_corners;
  uint in_pixels;
  uint outside;  // The place of a pixel that is in no image.
};
KERNEL_ARGUMENTS(Arguments);

const uint PIXELS = TAPS * TAPS * (DIMS == 3 ? TAPS : 1);

// Brings a position into the image as the padding says. `slope` is multiplied by the derivative of that.
Real pad(Real x, Real size, inout Real slope) {
  if (args.padding == REFLECTION) {
    const Real low = args.align_corners != 0 ? 0 : -0.5;
    const Real span = args.align_corners != 0 ? size - 1 : size;
    const Real from_low = abs(x - low);
    const Real in_period = span > 0 ? from_low - floor(from_low / (2 * span)) * 2 * span : 0;
    if ((x < low) != (in_period > span)) slope = -slope;
    x = low + min(in_period, 2 * span - in_period);
  }
  if (args.padding != BORDER && args.padding != REFLECTION || x > 0 && x < size - 1) return x;
  slope = 0;
  return x > 0 ? size - 1 : 0;
}

// Keys' cubic convolution with a = -0.75, and its derivative. `inner` says that the distance is at most one.
Real cubic(Real d, bool inner) { return inner ? (1.25 * d - 2.25) * d * d + 1 : ((3.75 - 0.75 * d) * d - 6) * d + 3; }
Real cubic_slope(Real d, bool inner) { return inner ? (3.75 * d - 4.5) * d : (7.5 - 2.25 * d) * d - 6; }

struct Tap {
  bool inside;
  uint index;
  Real weight;
  Real slope;  // Of the weight, by the grid's coordinate.
};

// Rounded as on the CPU, once for images and twice for volumes: on a steep edge, a position's last bit shows.
Real to_pixels(Real coordinate, Real scale, Real shift) {
  precise Real from_edge = coordinate + 1;
  precise Real product = from_edge * scale;
  precise Real x = product + shift;
  precise Real fused = x + (sum_error(x, product, shift) - residual(product, from_edge, scale));
  return DIMS == 2 && isfinite(fused) ? fused : x;
}

void find_taps(Real coordinate, Real size, out Tap taps[TAPS]) {
  Real slope = (args.align_corners != 0 ? size - 1 : size) * 0.5;
  Real x = to_pixels(coordinate, slope, args.align_corners != 0 ? 0 : -0.5);
  if (args.in_pixels != 0) x = coordinate, slope = 1;
  if (TAPS < 4) x = pad(x, size, slope);
  const Real fraction = x - floor(x);
  UNROLL for (int i = 0; i < TAPS; ++i) {
#if TAPS == 1
    const Real pixel = roundEven(x);
    taps[i].weight = 1;
    taps[i].slope = 0;
#elif TAPS == 2
    const Real pixel = floor(x) + i;
    taps[i].weight = i == 0 ? 1 - fraction : fraction;
    taps[i].slope = i == 0 ? -slope : slope;
#else
    Real unused = 0;
    const Real pixel = pad(floor(x) + (i - 1), size, unused);
    const Real apart = abs(fraction - (i - 1));
    taps[i].weight = cubic(apart, i == 1 || i == 2);
    taps[i].slope = cubic_slope(apart, i == 1 || i == 2) * (i <= 1 ? slope : -slope);
#endif
    taps[i].inside = pixel >= 0 && pixel < size;
    taps[i].index = taps[i].inside ? uint(pixel) : 0;
  }
}

Tap taps[DIMS][TAPS];

Tap tap_of(uint pixel, uint axis) {
  return taps[axis][pixel / (axis == 0 ? 1 : axis == 1 ? TAPS : TAPS * TAPS) % TAPS];
}

// The pixel's weight, or for an axis below DIMS its derivative along that.
Real weight_of(uint pixel, uint along) {
  Real weight = 1;
  UNROLL for (uint axis = 0; axis < DIMS; ++axis) {
    weight *= axis == along ? tap_of(pixel, axis).slope : tap_of(pixel, axis).weight;
  }
  return weight;
}

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint batch = index;
  const uint point = split(batch, args.points);
  UNROLL for (uint axis = 0; axis < DIMS; ++axis) {
    find_taps(load(args.grid, uint64_t(index) * DIMS + axis), Real(args.sizes[axis]), taps[axis]);
  }
  bool inside[PIXELS];
  uint offsets[PIXELS];
  UNROLL for (uint pixel = 0; pixel < PIXELS; ++pixel) {
    inside[pixel] = true;
    offsets[pixel] = 0;
    UNROLL for (uint axis = 0; axis < DIMS; ++axis) {
      inside[pixel] = inside[pixel] && tap_of(pixel, axis).inside;
      // Beyond 2^24 a size is rounded as a float, so `inside` alone does not keep the index in range.
      offsets[pixel] += min(tap_of(pixel, axis).index, args.sizes[axis] - 1) * args.strides[axis];
    }
  }

#if MODE == LIST_TAPS
  UNROLL for (uint pixel = 0; pixel < PIXELS; ++pixel) {
    const uint64_t slot = uint64_t(pixel) * args.count + index;
    store(args.places, slot, int64_t(inside[pixel] ? batch * args.batch_stride + offsets[pixel] : args.outside));
    store(args.weights, slot, weight_of(pixel, DIMS));
  }
#else
  Real gradient[DIMS];
  UNROLL for (uint axis = 0; axis < DIMS; ++axis)
    gradient[axis] = 0;
  const uint first = group_id().y * args.channels_per_thread;
  for (uint channel = first; channel < min(first + args.channels_per_thread, args.channels); ++channel) {
    const Data plane = advance(args.image, batch * args.batch_stride + channel * args.channel_stride);
    const uint64_t slot = (uint64_t(batch) * args.channels + channel) * args.points.value + point;
    const Real upstream = MODE == GRADIENT ? load(args.outputs, slot) : 0;
    Real sum = 0;
    UNROLL for (uint pixel = 0; pixel < PIXELS; ++pixel) {
      const Real loaded = load(plane, offsets[pixel]);
      const Real value = inside[pixel] ? loaded : 0;
      sum += weight_of(pixel, DIMS) * value;
      UNROLL for (uint axis = 0; axis < DIMS; ++axis)
        gradient[axis] += weight_of(pixel, axis) * value * upstream;
    }
    if (MODE == SAMPLE) store(args.outputs, slot, sum);
  }
  UNROLL for (uint axis = 0; axis < DIMS; ++axis) {
    if (MODE == GRADIENT) store(args.grad_grid, uint64_t(index) * DIMS + axis, TAPS == 1 ? 0 : gradient[axis]);
  }
#endif
}
