// The norm of each tensor of a list, in two passes. First a group reduces its chunks to a partial result; then, with
// MERGES, a group reduces those of one tensor, and the table's rows are NormRows.
#include "lib/group.glsl"
#include "lib/math.glsl"
#include "lib/tensor_table.glsl"

#define ORDER_ONE 0
#define ORDER_TWO 1
#define ORDER_INFINITY 2

#define T PartialValue

struct Arguments {
  TensorTable table;
  Partial partials;
};
KERNEL_ARGUMENTS(Arguments);

T combine(T a, T b) { return ORDER == ORDER_INFINITY ? maximum(a, b) : a + b; }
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
  T total = 0;
  for (uint i = thread_id(); i < row.partials; i += THREADS) {
    total = combine(total, load(args.partials, row.first_partial + i));
  }
  total = group_combine(total, THREADS);
  if (thread_id() == 0) store(Result(row.result), 0, ORDER == ORDER_TWO ? sqrt(total) : total);
}

#else

T total = 0;

void add_chunk(Chunk chunk) {
  DataValue xs[ELEMENTS];
  LOAD_CHUNK(Data, chunk, 0, xs);
  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    const T x = in_chunk(chunk, j) ? T(xs[j]) : T(0);
    total = combine(total, ORDER == ORDER_TWO ? x * x : abs(x));
  }
}

void main() {
  FOR_EACH_CHUNK(add_chunk, args.table);
  total = group_combine(total, THREADS);
  if (thread_id() == 0) store(args.partials, group_id().x, total);
}

#endif
