// Counts the set flags in each group's share of `flags`, or with WRITES, lists their coordinates.
// A group goes through its share a tile at a time, and a thread owns WIDTH adjacent flags of the tile.
#include "lib/group.glsl"
#include "lib/offset.glsl"

struct Arguments {
  Flag flags;
  Count counts;
  Coordinate coordinates;
  uint64_t row_stride;
  uint64_t column_stride;
  Offset rows;
  Offset flag_count;
  uint tiles_per_group;
  uint rank;
  Divisor sizes[RANK];  // The innermost first.
};
KERNEL_ARGUMENTS(Arguments);

DEFINE_GROUP_REDUCE(group_sum, Offset, add)
const uint TILE = THREADS * WIDTH;

// Bit j is flag `first + j`.
uint load_flags(Offset first) {
  uint bits = 0;
  if (first + WIDTH <= args.flag_count) {
    int flags[WIDTH];
    load(args.flags, first, flags);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      bits |= uint(flags[j]) << j;
  } else {
    for (uint j = 0; first + j < args.flag_count; ++j) bits |= uint(load(args.flags, first + j)) << j;
  }
  return bits;
}

Offset first_flag(uint tile) { return (group_index() * args.tiles_per_group + tile) * TILE + thread_id() * WIDTH; }

#if WRITES

shared uint sums[THREADS];
shared Offset found[TILE];

// Leaves the running sums of the threads' counts in `sums`.
void scan(uint count) {
  const uint thread = thread_id();
  for (uint step = 1; step <= THREADS; step *= 2) {
    barrier();
    sums[thread] = count;
    barrier();
    if (thread >= step) count += sums[thread - step];
  }
}

void write_coordinates(Offset row, Offset position) {
  const Coordinate target = advance(args.coordinates, row * args.row_stride);
  UNROLL for (uint dim = 0; dim < RANK; ++dim) {
    if (dim < args.rank)
      store(target, (args.rank - 1 - dim) * args.column_stride, int64_t(split(position, args.sizes[dim])));
  }
}

void main() {
  Offset first_row = 0;
  for (uint i = thread_id(); i < group_id().x; i += THREADS) first_row += load(args.counts, i);
  first_row = group_sum(first_row, THREADS);

  for (uint tile = 0; tile < args.tiles_per_group; ++tile) {
    uint bits = load_flags(first_flag(tile));
    scan(bitCount(bits));
    // Going through shared memory lets adjacent threads write adjacent rows.
    for (uint slot = sums[thread_id()] - bitCount(bits); bits != 0; bits &= bits - 1) {
      found[slot++] = first_flag(tile) + uint(findLSB(bits));
    }
    barrier();
    const uint total = sums[THREADS - 1];
    for (uint i = thread_id(); i < total && first_row + i < args.rows; i += THREADS) {
      write_coordinates(first_row + i, found[i]);
    }
    first_row += total;
  }
}

#else

void main() {
  uint count = 0;
  for (uint tile = 0; tile < args.tiles_per_group; ++tile) count += bitCount(load_flags(first_flag(tile)));
  count = uint(group_sum(count, THREADS));
  if (thread_id() == 0) store(args.counts, group_id().x, count);
}

#endif
