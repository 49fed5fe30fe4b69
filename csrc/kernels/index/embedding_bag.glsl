// Combines rows of a table in bags. A thread owns WIDTH columns of one bag, and that of the first also keeps its books.
// What follows an offset past the last bag is walked like a bag, but has no row.
//
// The indices are also cut into pieces of equal length. With PIECES, a thread owns WIDTH columns of a piece, and
// combines it if it lies within one bag. The walk through a long bag then takes each such piece in one step.
#include "lib/bounds.glsl"
#include "lib/layout.glsl"

// COMBINE is one of:
#define SUM 1
#define MEAN 3
#define MAXIMUM 4

#define T DataValue

struct Arguments {
  Data table;
  Index indices;
  Offset offsets;
  Data factors;
  Data rows;
  Index bag_of_index, sizes, winners;
  Total piece_rows;
  Index piece_sizes, piece_winners;
  Bounds bounds, bad_offsets;
  int64_t table_rows, row_stride, column_stride, padding;
  Divisor columns;  // In units of WIDTH.
  uint bags, offset_count, index_count, piece_bits;
};
KERNEL_ARGUMENTS(Arguments);

T totals[WIDTH];
IndexValue winners[WIDTH];
uint size = 0;

int64_t offset_of(uint bag) {
  const int64_t stored = load(args.offsets, min(bag, args.offset_count - 1));
  return bag < args.offset_count ? stored : int64_t(args.index_count);
}

void take(uint j, T x, IndexValue index) {
#if COMBINE == MAXIMUM
  // The first of equal values wins, and the first NaN.
  if (size == 0 || !(x <= totals[j] || isnan(totals[j]))) {
    totals[j] = x;
    winners[j] = index;
  }
#else
  totals[j] += x;
#endif
}

void walk(uint bag, uint column, uint begin, uint end) {
  const Data columns = advance(args.table, column * WIDTH * args.column_stride);
  for (uint i = begin; i < end; ++i) {
    const IndexValue index = load(args.indices, i);
    const bool counts = in_bounds(args.bounds, index, args.table_rows) && index != args.padding;
    if (column == 0) store(args.bag_of_index, i, IndexValue(counts ? bag : args.bags));
    if (!counts) continue;
    T xs[WIDTH];
    load(columns, index * args.row_stride, xs);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      take(j, WEIGHTED != 0 ? xs[j] * load(args.factors, i) : xs[j], index);
    ++size;
  }
}

void combine_piece(uint piece, uint column, uint64_t place) {
  if (piece >= args.index_count >> args.piece_bits) return;
  const uint begin = piece << args.piece_bits, end = (piece + 1) << args.piece_bits;
  uint bag = 0;
  for (uint step = 1u << findMSB(args.offset_count); step > 0; step /= 2) {
    if (offset_of(bag + step) <= begin) bag += step;
  }
  if (offset_of(bag + 1) < end) return;

  walk(bag, column, begin, end);
  if (column == 0) store(args.piece_sizes, piece, IndexValue(size));
  store(args.piece_rows, place, totals);
  if (COMBINE == MAXIMUM) store(args.piece_winners, place, winners);
}

void take_piece(uint piece, uint column) {
  const uint piece_size = uint(load(args.piece_sizes, piece));
  if (piece_size == 0) return;
  const uint64_t place = uint64_t(piece * args.columns.value + column) * WIDTH;
  T xs[WIDTH];
  IndexValue indices[WIDTH];
  load(args.piece_rows, place, xs);
  if (COMBINE == MAXIMUM) load(args.piece_winners, place, indices);
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    take(j, xs[j], indices[j]);
  size += piece_size;
}

void combine_bag(uint bag, uint column, uint64_t place) {
  if (bag >= args.offset_count) return;
  const int64_t first = offset_of(bag), last = offset_of(bag + 1);
  const bool in_order = first >= 0 && first <= last && last <= args.index_count && (bag > 0 || first == 0);
  if (!in_order) report_failure(args.bad_offsets);
  const uint begin = in_order ? uint(first) : 0, end = in_order ? uint(last) : 0;

  const uint mask = (1u << args.piece_bits) - 1;
  const uint head_end = min((begin + mask) & ~mask, end), tail_begin = max(end & ~mask, head_end);
  walk(bag, column, begin, head_end);
  for (uint i = head_end; i < tail_begin; i += mask + 1) take_piece(i >> args.piece_bits, column);
  walk(bag, column, tail_begin, end);

  if (column == 0) store(args.sizes, bag, IndexValue(size));
  if (bag >= args.bags) return;
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    if (COMBINE == MEAN) totals[j] /= max(size, 1);
  }
  store(args.rows, place, totals);
  if (COMBINE == MAXIMUM) store(args.winners, place, winners);
}

void main() {
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    totals[j] = 0;
    winners[j] = 0;
  }
  const uint thread = group_id().x * THREADS + thread_id();
  uint row = thread;
  const uint column = split(row, args.columns);
#if PIECES
  combine_piece(row, column, uint64_t(thread) * WIDTH);
#else
  combine_bag(row, column, uint64_t(thread) * WIDTH);
#endif
}
