// Solves a triangular system of up to THREADS rows by substitution. A group owns one right-hand side, and a thread one
// row, which it reads ahead of its use. An upper triangle is a lower one with its rows and columns reversed.
#include "linalg/triangular_system.glsl"

// Columns whose loads are in flight together.
const uint IN_FLIGHT = SHORT_UNROLLING != 0 ? 2 : 8;

shared DataValue solved[THREADS];

void main() {
  const Block a = select_matrix(args.a, group_id().x / args.columns);
  const Block b = select_matrix(args.b, group_id().x / args.columns);
  const uint column = group_id().x % args.columns, row = min(thread_id(), args.order - 1);
  const DataValue diagonal = coefficient(a, row, row);
  DataValue x = load(b, mirrored(row), column);

  DataValue next[IN_FLIGHT];
  UNROLL for (uint i = 0; i < IN_FLIGHT; ++i)
    next[i] = coefficient(a, row, min(i, row));
  for (uint first = 0; first < args.order; first += IN_FLIGHT) {
    const DataValue current[IN_FLIGHT] = next;
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i)
      next[i] = coefficient(a, row, min(first + IN_FLIGHT + i, row));
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      const uint j = first + i;
      if (thread_id() == j) solved[j] = args.unit != 0 ? x : div(x, diagonal);
      barrier();
      if (row > j) x = sub(x, mul(current[i], solved[j]));
    }
  }
  if (thread_id() < args.order) store(b, mirrored(row), column, solved[row]);
}
