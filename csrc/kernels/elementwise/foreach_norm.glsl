// A MEASURE of each tensor of a list, in two passes. First a group reduces its chunks to a partial result; then, with
// MERGES, a group reduces those of one tensor, and the table's rows are NormRows. A partial result is a pair: the
// second serves TWO_NORM, as the magnified sum of squares.glsl.
#include "lib/group.glsl"
#include "lib/math.glsl"
#include "lib/squares.glsl"
#include "lib/tensor_table.glsl"

#define ONE_NORM 0
#define TWO_NORM 1
#define INFINITY_NORM 2
#define SUM_OF_SQUARES 3
#define MAXIMUM 4

#define T PartialValue
#define IDENTITY T(MEASURE == MAXIMUM ? -INFINITY : 0)

struct Arguments {
  TensorTable table;
  Partial partials;
};
KERNEL_ARGUMENTS(Arguments);

T combine(T a, T b) { return MEASURE == INFINITY_NORM || MEASURE == MAXIMUM ? maximum(a, b) : a + b; }
DEFINE_GROUP_REDUCE(group_combine, T, combine)

#if MERGES

struct NormRow {
  uint64_t result;
  uint first_partial;
  uint partials;
};
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer NormRows { NormRow at[]; };

void main() {
  const NormRow row = NormRows(args.table.rows).at[group_id().x];
  T total = IDENTITY, magnified = 0;
  for (uint i = thread_id(); i < row.partials; i += THREADS) {
    T pair[2];
    load(args.partials, 2 * (row.first_partial + i), pair);
    total = combine(total, pair[0]);
    magnified += pair[1];
  }
  total = group_combine(total, THREADS);
  if (MEASURE == TWO_NORM) total = root_of_squares(total, group_combine(magnified, THREADS), T(1));
  if (thread_id() == 0) store(Result(row.result), 0, total);
}

#else

T total, magnified;

void add_chunk(Chunk chunk) {
  DataValue xs[ELEMENTS];
  LOAD_CHUNK(Data, chunk, 0, xs);
  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    const T x = in_chunk(chunk, j) ? T(xs[j]) : IDENTITY;
    total = combine(total, MEASURE == TWO_NORM || MEASURE == SUM_OF_SQUARES ? x * x : MEASURE == MAXIMUM ? x : abs(x));
    if (MEASURE == TWO_NORM) magnified += magnified_square(x);
  }
}

void main() {
  total = IDENTITY;
  magnified = 0;
  FOR_EACH_CHUNK(add_chunk, args.table);
  total = group_combine(total, THREADS);
  if (MEASURE == TWO_NORM) magnified = group_combine(magnified, THREADS);
  if (thread_id() == 0) store(args.partials, 2 * group_id().x, T[](total, magnified));
}

#endif
