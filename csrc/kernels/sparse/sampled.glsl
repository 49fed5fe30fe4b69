// Dot products of chosen rows of two matrices. `lanes` threads own one, and each takes WIDTH elements at a time.
#include "lib/bounds.glsl"
#include "lib/group.glsl"

#define T DataValue

struct Factor {
  Data data;
  Index rows;
  int64_t row_count;
};

struct Arguments {
  Factor a, b;
  Data result;
  Bounds bounds;
  uint entries, depth, lanes;
};
KERNEL_ARGUMENTS(Arguments);

DEFINE_GROUP_REDUCE(sum_of_lanes, T, add)

void main() {
  const uint entry = group_id().x * (THREADS / args.lanes) + thread_id() / args.lanes, lane = thread_id() % args.lanes;
  const int64_t a_row = load(args.a.rows, min(entry, args.entries - 1));
  const int64_t b_row = load(args.b.rows, min(entry, args.entries - 1));
  const bool inside =
      in_bounds(args.bounds, a_row, args.a.row_count) && in_bounds(args.bounds, b_row, args.b.row_count);
  T sum = convert(Data, 0);
  for (uint k = lane * WIDTH; k < (inside ? args.depth : 0); k += args.lanes * WIDTH) {
    T as[WIDTH], bs[WIDTH];
    load(args.a.data, a_row * args.depth + k, as);
    load(args.b.data, b_row * args.depth + k, bs);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      sum = add(sum, mul(as[j], bs[j]));
  }
  sum = sum_of_lanes(sum, args.lanes);
  if (lane == 0 && entry < args.entries) store(args.result, entry, sum);
}
