// Fractional max pooling (Graham, 2014) of contiguous planes with DIMS dimensions. A thread owns one output.
// As on the CPU, the first of equal values wins, and the last NaN.
#include "lib/bounds.glsl"
#include "lib/layout.glsl"

#define T DataValue

struct Axis {
  T step;
  Divisor outputs;
  uint size;
  uint window;
  uint shift;  // Which of a plane's samples is this axis's.
};

struct Arguments {
  Data planes;
  Data samples;
  Data outputs;
  Index indices;
  Bounds bounds;
  uint count;
  uint plane_size;
  Axis x;
  Axis y;
#if DIMS == 3
  Axis z;
#endif
};
KERNEL_ARGUMENTS(Arguments);

// The first input of window i, and the end.
uvec2 window(Axis axis, uint plane, uint i) {
  const uint last = axis.size - axis.window;
  const T shift = load(args.samples, uint64_t(plane) * DIMS + axis.shift);
  precise T here = (T(i) + shift) * axis.step;
  precise T origin = shift * axis.step;
  int64_t begin = i + 1 == axis.outputs.value ? int64_t(last) : int64_t(here) - int64_t(origin);
  if (!in_bounds(args.bounds, begin, int64_t(last) + 1)) begin = 0;
  return uint(begin) + uvec2(0, axis.window);
}

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint plane = index;
  const uint column = split(plane, args.x.outputs);
  const uint row = split(plane, args.y.outputs);
#if DIMS == 3
  const uint layer = split(plane, args.z.outputs);
  const uvec2 zs = window(args.z, plane, layer);
#else
  const uvec2 zs = uvec2(0, 1);
#endif
  const uvec2 ys = window(args.y, plane, row);
  const uvec2 xs = window(args.x, plane, column);

  const Data inputs = advance(args.planes, uint64_t(plane) * args.plane_size);
  uint best_place = (zs[0] * args.y.size + ys[0]) * args.x.size + xs[0];
  T best = load(inputs, best_place);
  for (uint z = zs[0]; z < zs[1]; ++z) {
    for (uint y = ys[0]; y < ys[1]; ++y) {
      for (uint x = xs[0]; x < xs[1]; ++x) {
        const uint place = (z * args.y.size + y) * args.x.size + x;
        const T value = load(inputs, place);
        if (value > best || isnan(value)) {
          best = value;
          best_place = place;
        }
      }
    }
  }
  store(args.outputs, index, best);
  store(args.indices, index, int64_t(best_place));
}
