// Transposes matrices through shared memory, so that both reads and writes are coalesced.
// The source's columns are adjacent, and the target's rows. A group owns one tile of at most TILE elements.
// A thread reads runs of SOURCE_RUN elements, and writes runs of TARGET_RUN.
#include "lib/layout.glsl"

DEFINE_LAYOUT(Layout, 4, 2)

struct Axis {
  uint size;
  uint stride;  // In the tensor where it is not one.
  uint tile_size;
  Divisor runs;  // In a tile.
  Divisor tiles;
};

struct Arguments {
  Target target;
  Source source;
  Axis rows;
  Axis columns;
  Layout batch;
};
KERNEL_ARGUMENTS(Arguments);

shared TargetValue tile[PADDED_TILE];

const uint READS = TILE / THREADS / SOURCE_RUN;
const uint WRITES = TILE / THREADS / TARGET_RUN;

void main() {
  uint group = group_id().x;
  const uint first_column = split(group, args.columns.tiles) * args.columns.tile_size;
  const uint first_row = split(group, args.rows.tiles) * args.rows.tile_size;
  const uint columns = min(args.columns.tile_size, args.columns.size - first_column);
  const uint rows = min(args.rows.tile_size, args.rows.size - first_row);
  uint batch[2];
  locate(args.batch, group, batch);
  const Target target = advance(args.target, batch[0] + first_column * args.columns.stride + first_row);
  const Source source = advance(args.source, batch[1] + first_row * args.rows.stride + first_column);
  // Odd, so that a column spreads over the banks.
  const uint pitch = args.columns.tile_size | 1;

  // Runs outside the tile read its first instead: without branches, all the loads are in flight at once.
  SourceValue xs[READS][SOURCE_RUN];
  uint places[READS];
  UNROLL for (uint i = 0; i < READS; ++i) {
    uint row = thread_id() + i * THREADS;
    const uint column = split(row, args.columns.runs) * SOURCE_RUN;
    const bool inside = row < rows && column < columns;
    places[i] = inside ? row * pitch + column : PADDED_TILE;
    load(source, inside ? row * args.rows.stride + column : 0, xs[i]);
  }
  UNROLL for (uint i = 0; i < READS; ++i) {
    if (places[i] == PADDED_TILE) continue;
    UNROLL for (uint j = 0; j < SOURCE_RUN; ++j)
      tile[places[i] + j] = convert(Target, xs[i][j]);
  }
  barrier();

  UNROLL for (uint i = 0; i < WRITES; ++i) {
    uint column = thread_id() + i * THREADS;
    const uint row = split(column, args.rows.runs) * TARGET_RUN;
    if (row >= rows || column >= columns) continue;
    TargetValue ys[TARGET_RUN];
    UNROLL for (uint j = 0; j < TARGET_RUN; ++j)
      ys[j] = tile[(row + j) * pitch + column];
    store(target, column * args.columns.stride + row, ys);
  }
}
