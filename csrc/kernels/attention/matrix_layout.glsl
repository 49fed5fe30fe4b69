// One subgroup loads a sum and a left operand whose elements are their own positions, and reports what each thread got.
#include "lib/cooperative.glsl"

struct Arguments {
  Position positions;
};
KERNEL_ARGUMENTS(Arguments);

const uint SIZE = MATRIX_M * MATRIX_N;
const uint ELEMENTS = SIZE / THREADS;

shared float floats[SIZE];
shared uvec4 halves[SIZE / 8];

void main() {
  for (uint i = thread_id(); i < SIZE; i += THREADS) floats[i] = float(i);
  for (uint i = thread_id(); i < SIZE / 8; i += THREADS) {
    uvec4 bits = uvec4(0);
    UNROLL for (uint j = 0; j < 8; ++j)
      pack(Data(0ul), bits, j, float(8 * i + j));
    halves[i] = bits;
  }
  barrier();

  MatrixSum sum;
  MatrixA left;
  coopMatLoad(sum, floats, 0, MATRIX_N, ROW_MAJOR);
  coopMatLoad(left, halves, 0, MATRIX_K / 8, ROW_MAJOR);
  UNROLL for (uint i = 0; i < ELEMENTS; ++i) {
    const uint index = thread_id() * ELEMENTS + i;
    store(args.positions, index, sum.length() == ELEMENTS ? int(sum[i]) : -1);
    store(args.positions, SIZE + index, left.length() == ELEMENTS ? int(float(left[i])) : -1);
  }
}
