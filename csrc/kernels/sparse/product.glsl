// A matrix in compressed rows times a dense one. A thread owns WIDTH columns of one row of the result.
//
// So that a long row is not one thread's work, passes with CHUNKS come first. In the pass of a level, a thread sums an
// aligned chunk of entries, if it lies within one row. A chunk is 2^CHUNK_BITS of the level below, and its total takes
// the slot of the first of those, which nobody else needs. A row is then a few chunks of each level, and two short
// ends.
#include "lib/bounds.glsl"
#include "lib/layout.glsl"

#define T DataValue

struct Arguments {
  Start offsets;
  Index columns;
  Data values, dense, result;
  Total totals;
  Bounds bounds, bad_offsets;
  int64_t dense_rows;
  Divisor vectors;  // In a row of the result.
  uint rows, entries;
  uint chunk_bits;  // Of the lowest level.
  uint levels;      // How many have their totals already.
  uint count;
};
KERNEL_ARGUMENTS(Arguments);

uint vector;
T sums[WIDTH];

uint64_t place(uint64_t row) { return (row * args.vectors.value + vector) * WIDTH; }

// With no branch in it, the loop can have several loads in flight.
void add_entries(uint begin, uint end) {
  int64_t stray = 0;
  for (uint entry = begin; entry < end; ++entry) {
    const int64_t column = load(args.columns, entry);
    const bool inside = uint64_t(column) < uint64_t(args.dense_rows);
    stray = inside ? stray : column;
    const T value = load(args.values, entry);
    T xs[WIDTH];
    load(args.dense, place(inside ? column : 0), xs);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      sums[j] = add(sums[j], mul(value, xs[j]));
  }
  if (stray != 0) report_index(args.bounds, stray, args.dense_rows);
}

// Both ends are multiples of the lowest chunk. Each step takes the largest that fits.
void add_chunks(uint begin, uint end) {
  uint chunk = begin >> args.chunk_bits;
  const uint last = end >> args.chunk_bits;
  while (chunk < last) {
    T xs[WIDTH];
    load(args.totals, place(chunk), xs);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      sums[j] = add(sums[j], xs[j]);
    const uint bits = min(uint(findLSB(chunk)), uint(findMSB(last - chunk)));
    chunk += 1u << min(bits / CHUNK_BITS, args.levels - 1) * CHUNK_BITS;
  }
}

void sum_chunk(uint index) {
  const uint bits = args.chunk_bits + args.levels * CHUNK_BITS, begin = index << bits, end = (index + 1) << bits;
  uint row = 0;
  for (uint step = 1u << findMSB(args.rows); step > 0; step /= 2) {
    const uint next = min(row + step, args.rows - 1);
    if (load(args.offsets, next) <= begin) row = next;
  }
  if (load(args.offsets, row + 1) < end) return;
  if (args.levels == 0) {
    add_entries(begin, end);
  } else {
    add_chunks(begin, end);
  }
  store(args.totals, place(begin >> args.chunk_bits), sums);
}

void sum_row(uint row) {
  const int64_t first = load(args.offsets, row), last = load(args.offsets, row + 1);
  const bool in_order = first >= 0 && first <= last && last <= args.entries && (row > 0 || first == 0) &&
                        (row + 1 < args.rows || last == args.entries);
  if (!in_order) report_failure(args.bad_offsets);
  const uint begin = in_order ? uint(first) : 0, end = in_order ? uint(last) : 0;
  const uint mask = (1u << args.chunk_bits) - 1;
  const uint head_end = args.levels == 0 ? end : min((begin + mask) & ~mask, end);
  const uint tail_begin = max(end & ~mask, head_end);
  add_entries(begin, head_end);
  add_chunks(head_end, tail_begin);
  add_entries(tail_begin, end);
  store(args.result, place(row), sums);
}

void main() {
  uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  vector = split(index, args.vectors);
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    sums[j] = convert(Data, 0);
#if CHUNKS
  sum_chunk(index);
#else
  sum_row(index);
#endif
}
