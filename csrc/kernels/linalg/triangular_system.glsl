// The arguments of both kernels that solve a @ x = b in place, for a triangle `a`.
#include "linalg/block.glsl"

struct Arguments {
  Block a, b;
  uint problems, order, columns, width, team_size;
  uint upper, unit, conjugate;
};
KERNEL_ARGUMENTS(Arguments);

uint mirrored(uint index) { return args.upper != 0 ? args.order - 1 - index : index; }

DataValue coefficient(Block a, uint row, uint column) {
  const DataValue x = load(a, mirrored(row), mirrored(column));
  return args.conjugate != 0 ? conj(x) : x;
}
