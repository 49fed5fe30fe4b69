// The affine map of batch and group norm, or with BACKWARD the gradient of its input.
// A thread makes STEPS accesses of WIDTH elements. Groups go from the end of the tensor to its start, since what the
// statistics read last is still in the cache.
//   CHANNELS_LAST  a group owns a tile of `lanes` accesses across the channels, and a thread keeps to its own channels.
//   RAGGED         otherwise: an access may reach from one channel's pixels into the next's.
#include "lib/offset.glsl"

#define T CommonValue

struct Arguments {
  Data x, grad, result;
  Mean mean;
  Rstd rstd;
  Variance variance;
  Weight weight;
  Bias bias;
  Common sums, dots;
  ScalarBits eps;
  ScalarBits share;  // Of one element in its statistic.
  Offset count, sample_stride, blocks;
  Divisor channels, pixels, group_size, lanes;
};
KERNEL_ARGUMENTS(Arguments);

const uint STEPS = 4;

// The mean stays apart from the shift, which would lose the digits of an input that is far from zero.
struct Coefficients {
  T mean, slope, shift;
#if BACKWARD
  T gain;
#endif
};

#define get(name, index, fallback) (args.name.address != 0 ? T(load(args.name, index)) : T(fallback))

Coefficients coefficients(Offset image, Offset channel) {
  const Offset statistic = image * args.sample_stride + quotient(channel, args.group_size);
  const T mean = get(mean, statistic, 0);
  const T weight = get(weight, channel, 1);
#if BACKWARD
  const T rstd = T(load(args.rstd, statistic));
  const T factor = -rstd * scalar(Common, args.share);
  return Coefficients(mean, factor * load(args.dots, statistic) * rstd, factor * load(args.sums, statistic),
                      rstd * weight);
#else
  const T rstd = get(rstd, statistic, inversesqrt(get(variance, statistic, 1) + scalar(Common, args.eps)));
  return Coefficients(mean, rstd * weight, get(bias, channel, 0));
#endif
}

// One access to each input, still packed.
struct Item {
  uvec4 x, grad;
};

Item fetch(Offset offset) {
  return Item(load_bits(advance(args.x, offset).address, WIDTH * DataSize),
              BACKWARD != 0 ? load_bits(advance(args.grad, offset).address, WIDTH * DataSize) : uvec4(0));
}

T map(Coefficients c, Item item, uint j) {
  const T result = (unpack(args.x, item.x, j) - c.mean) * c.slope + c.shift;
#if BACKWARD
  return unpack(args.grad, item.grad, j) * c.gain + result;
#else
  return result;
#endif
}

#if CHANNELS_LAST

shared Coefficients tile[WIDTH][THREADS / WIDTH];

void main() {
  const Offset channels = args.channels.value;
  const Offset pixels = args.pixels.value;
  const Offset image = group_id().z;
  const Offset rows = quotient(THREADS, args.lanes);
  Offset row = thread_id();
  const uint lane = uint(split(row, args.lanes));
  const Offset first_channel = group_index() * args.lanes.value * WIDTH;
  const Offset channel = first_channel + lane * WIDTH;
  const Offset first_pixel = (args.blocks - 1 - group_id().y) * rows * STEPS + row;

  Item items[STEPS];
  Offset offsets[STEPS];
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    offsets[i] = (image * pixels + min(first_pixel + i * rows, pixels - 1)) * channels + min(channel, channels - WIDTH);
    items[i] = fetch(offsets[i]);
  }
  if (thread_id() < args.lanes.value * WIDTH) {
    tile[thread_id() % WIDTH][thread_id() / WIDTH] =
        coefficients(image, min(first_channel + thread_id(), channels - 1));
  }
  barrier();
  if (row >= rows || channel >= channels) return;

  Coefficients own[WIDTH];
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    own[j] = tile[j][lane];
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    T results[WIDTH];
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      results[j] = map(own[j], items[i], j);
    if (first_pixel + i * rows < pixels) store(args.result, offsets[i], results);
  }
}

#else

Coefficients of_plane(Offset plane) {
  const Offset channel = split(plane, args.channels);
  return coefficients(plane, channel);
}

void main() {
  const Offset first = ((args.blocks - 1 - group_id().y) * THREADS * STEPS + thread_id()) * WIDTH;
  const Offset last_access = (args.count - 1) / WIDTH * WIDTH;
  Item items[STEPS];
  UNROLL for (uint i = 0; i < STEPS; ++i)
    items[i] = fetch(min(first + i * THREADS * WIDTH, last_access));

  UNROLL for (uint i = 0; i < STEPS; ++i) {
    const Offset offset = first + i * THREADS * WIDTH;
    Offset plane = min(offset, last_access);
    const Offset left = args.pixels.value - split(plane, args.pixels);
    const Coefficients current = of_plane(plane);
    const Coefficients next = RAGGED != 0 ? of_plane(offset + left < args.count ? plane + 1 : plane) : current;
    T results[WIDTH];
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      results[j] = j < left ? map(current, items[i], j) : map(next, items[i], j);
    if (offset + WIDTH <= args.count) {
      store(args.result, offset, results);
    } else if (RAGGED != 0) {
      UNROLL for (uint j = 0; j < WIDTH; ++j) {
        if (offset + j < args.count) store(args.result, offset + j, results[j]);
      }
    }
  }
}

#endif
