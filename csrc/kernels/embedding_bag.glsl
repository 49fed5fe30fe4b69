// Combines rows of a table in bags. A thread owns WIDTH columns of one bag, and that of the first also keeps its books.
// What follows an offset past the last bag is walked like a bag, but has no row.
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
  Index bag_of_index;
  Index sizes;
  Index winners;
  Bounds bounds, bad_offsets;
  int64_t table_rows, row_stride, column_stride, padding;
  Divisor columns;  // In units of WIDTH.
  uint bags, offset_count, index_count;
};
KERNEL_ARGUMENTS(Arguments);

int64_t offset_of(uint bag) {
  const int64_t stored = load(args.offsets, min(bag, args.offset_count - 1));
  return bag < args.offset_count ? stored : int64_t(args.index_count);
}

void main() {
  const uint thread = group_id().x * THREADS + thread_id();
  uint bag = thread;
  const uint column = split(bag, args.columns);
  if (bag >= args.offset_count) return;
  const int64_t begin = offset_of(bag);
  int64_t end = offset_of(bag + 1);
  if (begin < 0 || begin > end || end > args.index_count || (bag == 0 && begin != 0)) {
    report_failure(args.bad_offsets);
    end = begin;
  }

  const Data columns = advance(args.table, column * WIDTH * args.column_stride);
  T totals[WIDTH], xs[WIDTH];
  IndexValue winners[WIDTH];
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    totals[j] = 0;
    winners[j] = 0;
  }
  uint size = 0;
  for (uint i = uint(begin); i < uint(end); ++i) {
    const IndexValue index = load(args.indices, i);
    const bool counts = in_bounds(args.bounds, index, args.table_rows) && index != args.padding;
    if (column == 0) store(args.bag_of_index, i, IndexValue(counts ? bag : args.bags));
    if (!counts) continue;
    load(columns, index * args.row_stride, xs);
    UNROLL for (uint j = 0; j < WIDTH; ++j) {
#if COMBINE == MAXIMUM
      // The first of equal values wins, and the first NaN.
      if (size == 0 || !(xs[j] <= totals[j] || isnan(totals[j]))) {
        totals[j] = xs[j];
        winners[j] = index;
      }
#elif WEIGHTED
      totals[j] += xs[j] * load(args.factors, i);
#else
      totals[j] += xs[j];
#endif
    }
    ++size;
  }

  if (column == 0) store(args.sizes, bag, IndexValue(size));
  if (bag >= args.bags) return;
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    if (COMBINE == MEAN) totals[j] /= max(size, 1);
  }
  store(args.rows, uint64_t(thread) * WIDTH, totals);
#if COMBINE == MAXIMUM
  store(args.winners, uint64_t(thread) * WIDTH, winners);
#endif
}
