// Repeats a panel's swaps of rows in the columns on both sides of it. A thread owns one column of one matrix.
#include "linalg/block.glsl"

struct Arguments {
  Block a;
  Index pivots;
  uint count, columns;  // How many columns lie outside the panel: in all the matrices, and in one.
  uint first, width;    // Of the panel.
  uint pivots_per_matrix;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  const uint matrix = index / args.columns, outside = index % args.columns;
  const uint column = outside < args.first ? outside : outside + args.width;
  const Block a = select_matrix(args.a, matrix);
  const Index pivots = advance(args.pivots, uint64_t(matrix) * args.pivots_per_matrix);
  for (uint row = args.first; row < args.first + args.width; ++row) {
    const uint other = load(pivots, row) - 1;
    const DataValue x = load(a, row, column), y = load(a, other, column);
    store(a, row, column, y);
    store(a, other, column, x);
  }
}
