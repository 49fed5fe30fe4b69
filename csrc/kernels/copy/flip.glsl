// Copies units of UNIT bytes to a target whose strides may be negative. A thread owns STEPS units, THREADS apart.
#include "lib/layout.glsl"

// The target's positive strides, its negative ones, and the source's.
DEFINE_LAYOUT(Layout, RANK, 3)

struct Arguments {
  uint64_t target;
  uint64_t source;
  uint count;
  Layout strides;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  const uint first = group_id().x * THREADS * STEPS + thread_id();
  uint offsets[STEPS][3];
  uvec4 bits[STEPS];
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    locate(args.strides, min(first + i * THREADS, args.count - 1), offsets[i]);
    bits[i] = load_bits(args.source + uint64_t(offsets[i][2]) * UNIT, UNIT);
  }
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    const int64_t offset = int(offsets[i][0] - offsets[i][1]);
    if (first + i * THREADS < args.count) store_bits(args.target + uint64_t(offset * UNIT), UNIT, bits[i]);
  }
}
