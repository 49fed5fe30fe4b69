// Cholesky's factorization of a diagonal block, in shared memory. A team owns a matrix, and a thread part of a row.
// Columns are scaled only as they are stored, so that a step takes one barrier.
#include "linalg/block.glsl"

struct Arguments {
  Block a;
  Info info;
  uint batches, order, team_size;
  uint first;  // The block's position on the whole matrix's diagonal.
};
KERNEL_ARGUMENTS(Arguments);

shared DataValue tiles[CAPACITY];
#define tile(row, column) tiles[(team.index * args.order + (row)) * (args.order | 1) + (column)]

DataValue over(DataValue x, RealValue divisor) {
#if DataKind == KIND_COMPLEX
  return DataValue(div(x.re, divisor), div(x.im, divisor));
#else
  return div(x, divisor);
#endif
}

void main() {
  const Team team = find_team(group_id().x, args.team_size);
  const Block a = select_matrix(args.a, min(team.problem, args.batches - 1));
  const uint row = team.thread % args.order, way = team.thread / args.order, ways = args.team_size / args.order;
  const uint end = team.problem < args.batches && way < ways ? row + 1 : 0;
  for (uint column = way; column < end; column += ways) tile(row, column) = load(a, row, column);

  uint failure = 0;
  for (uint j = 0; j < args.order; ++j) {
    barrier();
    const RealValue pivot = real(tile(j, j));
    if (failure == 0 && !(pivot > 0)) failure = args.first + j + 1;
    const DataValue factor = over(tile(row, j), pivot);
    for (uint column = j + 1 + way; column < end; column += ways) {
      tile(row, column) = sub(tile(row, column), mul(factor, conj(tile(column, j))));
    }
  }

  for (uint column = way; column < end; column += ways) {
    const RealValue root = sqrt(real(tile(column, column)));
    store(a, row, column, column == row ? convert(Data, root) : over(tile(row, column), root));
  }
  if (team.thread == 0 && end != 0 && (args.first == 0 || load(args.info, team.problem) == 0)) {
    store(args.info, team.problem, int(failure));
  }
}
