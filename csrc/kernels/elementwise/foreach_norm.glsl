// A MEASURE of each tensor of a list, in two passes. First a group reduces its chunks to a partial result; then, with
// MERGES, a group reduces those of one tensor, and the table's rows are NormRows.
#include "lib/group.glsl"
#include "lib/math.glsl"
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
  T total = IDENTITY;
  for (uint i = thread_id(); i < row.partials; i += THREADS) {
    total = combine(total, load(args.partials, row.first_partial + i));
  }
  total = group_combine(total, THREADS);
  if (thread_id() == 0) store(Result(row.result), 0, MEASURE == TWO_NORM ? sqrt(total) : total);
}

#else

T total;

void add_chunk(Chunk chunk) {
  DataValue xs[ELEMENTS];
  LOAD_CHUNK(Data, chunk, 0, xs);
  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    const T x = in_chunk(chunk, j) ? T(xs[j]) : IDENTITY;
    total = combine(total, MEASURE == TWO_NORM || MEASURE == SUM_OF_SQUARES ? x * x : MEASURE == MAXIMUM ? x : abs(x));
  }
}

void main() {
  total = IDENTITY;
  FOR_EACH_CHUNK(add_chunk, args.table);
  total = group_combine(total, THREADS);
  if (thread_id() == 0) store(args.partials, group_id().x, total);
}

#endif
