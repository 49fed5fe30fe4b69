// Copies several strided boxes, in units of UNIT bytes. A group works on one box, and a thread on STEPS units of it.
// With IN_TABLE the boxes are in memory. Otherwise there are one or two, in the arguments.
#include "lib/layout.glsl"

DEFINE_LAYOUT(Layout, 4, 2)

struct Box {
  uint64_t target;
  uint64_t source;
  uint first_group;
  uint count;
  Layout strides;
};

layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Table { Box boxes[]; };

struct Arguments {
#if IN_TABLE
  uint64_t table;
  uint64_t count;
#else
  Box first;
  Box second;
#endif
};
KERNEL_ARGUMENTS(Arguments);

void copy(Box box) {
  const uint first = (group_id().x - box.first_group) * THREADS * STEPS + thread_id();
  if (first >= box.count) return;
  uint offsets[STEPS][2];
  uvec4 bits[STEPS];
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    locate(box.strides, min(first + i * THREADS, box.count - 1), offsets[i]);
    bits[i] = load_bits(box.source + uint64_t(offsets[i][1]) * UNIT, UNIT);
  }
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    if (first + i * THREADS < box.count) store_bits(box.target + uint64_t(offsets[i][0]) * UNIT, UNIT, bits[i]);
  }
}

void main() {
#if IN_TABLE
  Table table = Table(args.table);
  uint low = 0;
  for (uint high = uint(args.count); high - low > 1;) {
    const uint middle = (low + high) / 2;
    if (table.boxes[middle].first_group <= group_id().x) {
      low = middle;
    } else {
      high = middle;
    }
  }
  copy(table.boxes[low]);
#else
  if (group_id().x < args.second.first_group) {
    copy(args.first);
  } else {
    copy(args.second);
  }
#endif
}
