// Part of each matrix in a batch, of the dtype Data. The other half is block.h.
#include "lib/math.glsl"

struct Block {
  Data first;
  uint64_t batch_stride, row_stride, column_stride;
};

Block select_matrix(Block block, uint matrix) {
  block.first = advance(block.first, matrix * block.batch_stride);
  return block;
}

DataValue load(Block block, uint row, uint column) {
  return load(block.first, row * block.row_stride + column * block.column_stride);
}

void store(Block block, uint row, uint column, DataValue x) {
  store(block.first, row * block.row_stride + column * block.column_stride, x);
}

// The `lanes` consecutive threads that share a problem.
struct Team {
  uint index;  // In the group.
  uint lane;
  uint problem;
};

Team find_team(uint group, uint lanes) {
  const uint index = thread_id() / lanes;
  return Team(index, thread_id() % lanes, group * (THREADS / lanes) + index);
}
