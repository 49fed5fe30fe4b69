// Solves a small triangular system by substitution, in shared memory. A team owns `width` right-hand sides of one
// matrix, and a thread part of one of them. An upper triangle is a lower one with its rows and columns reversed.
// Rows are divided by the diagonal only as they are read, so that a step takes one barrier.
#include "linalg/triangular_system.glsl"

shared DataValue tiles[CAPACITY];
uint triangle_start, sides_start;
#define triangle(row, column) tiles[triangle_start + (row) * (args.order | 1) + (column)]
#define sides(row, column) tiles[sides_start + (row) * (args.width | 1) + (column)]

// The row and the column of a tile's element number `index`, such that neighbours are neighbours in memory.
uvec2 walk(Block block, uint index, uint columns) {
  return block.row_stride < block.column_stride ? uvec2(index % args.order, index / args.order)
                                                : uvec2(index / columns, index % columns);
}

DataValue solution(uint row, uint column) {
  return args.unit != 0 ? sides(row, column) : div(sides(row, column), triangle(row, row));
}

void main() {
  const Team team = find_team(group_id().x, args.team_size);
  triangle_start = team.index * args.order * ((args.order | 1) + (args.width | 1));
  sides_start = triangle_start + args.order * (args.order | 1);
  // A surplus team repeats the last problem, and stores nothing.
  const uint problem = min(team.problem, args.problems - 1), strips = ceil_div(args.columns, args.width);
  const Block a = select_matrix(args.a, problem / strips), b = select_matrix(args.b, problem / strips);
  const uint first = problem % strips * args.width, width = min(args.width, args.columns - first);

  for (uint index = team.thread; index < args.order * args.order; index += args.team_size) {
    const uvec2 at = walk(a, index, args.order);
    triangle(at.x, at.y) = coefficient(a, at.x, at.y);
  }
  for (uint index = team.thread; index < args.order * width; index += args.team_size) {
    const uvec2 at = walk(b, index, width);
    sides(at.x, at.y) = load(b, mirrored(at.x), first + at.y);
  }

  const uint column = team.thread % width, way = team.thread / width, ways = args.team_size / width;
  for (uint j = 0; j < args.order; ++j) {
    barrier();
    if (way >= ways || j + 1 + way >= args.order) continue;
    const DataValue x = solution(j, column);
    for (uint row = j + 1 + way; row < args.order; row += ways) {
      sides(row, column) = sub(sides(row, column), mul(triangle(row, j), x));
    }
  }

  if (team.problem >= args.problems) return;
  for (uint index = team.thread; index < args.order * width; index += args.team_size) {
    const uvec2 at = walk(b, index, width);
    store(b, mirrored(at.x), first + at.y, solution(at.x, at.y));
  }
}
