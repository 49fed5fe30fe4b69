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

// A team is the `team_size` consecutive threads that share one small problem. It may be smaller than a subgroup, or as
// large as the group.
struct Team {
  uint index;   // In the group.
  uint thread;  // In the team.
  uint problem;
};

Team find_team(uint group, uint team_size) {
  const uint index = thread_id() / team_size;
  return Team(index, thread_id() % team_size, group * (THREADS / team_size) + index);
}
