// Turns a list of swaps into a permutation. A thread follows one row through all of them, forwards with `inverse` and
// otherwise backwards.
#include "lib/bounds.glsl"

struct Arguments {
  Index pivots;
  Position permutation;
  Bounds bounds;
  uint count, rows, swaps, inverse;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  const Index pivots = advance(args.pivots, uint64_t(index / args.rows) * args.swaps);
  const uint start = index % args.rows;
  if (start < args.swaps) in_bounds(args.bounds, int64_t(load(pivots, start)) - 1, args.rows);
  uint row = start;
  for (uint step = 0; step < args.swaps; ++step) {
    const uint one = args.inverse != 0 ? step : args.swaps - 1 - step;
    const uint other = min(uint(load(pivots, one) - 1), args.rows - 1);
    row = row == one ? other : row == other ? one : row;
  }
  store(args.permutation, index, int64_t(row));
}
