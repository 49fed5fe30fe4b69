// One subgroup loads a sum, a left operand and a right one, and reports what each thread got. An element's value is its
// position, `row * 16 + column`. The result is [3 matrices, THREADS, 16 elements], and -1 after a thread's last
// element.
#include "lib/cooperative.glsl"

struct Arguments {
  Position positions;
};
KERNEL_ARGUMENTS(Arguments);

const uint SIDE = 16;
const uint MOST_ELEMENTS = 16;

shared float floats[SIDE * SIDE];
shared uvec4 halves[SIDE * SIDE / 8];

#define REPORT(number, matrix)                                                                             \
  UNROLL for (uint i = 0; i < MOST_ELEMENTS; ++i) {                                                        \
    const int position = int(float(matrix[min(i, matrix.length() - 1)]));                                  \
    const uint index = (number * THREADS + thread_id()) * MOST_ELEMENTS + i;                               \
    store(args.positions, index, i < matrix.length() && matrix.length() <= MOST_ELEMENTS ? position : -1); \
  }

void main() {
  for (uint i = thread_id(); i < SIDE * SIDE; i += THREADS) floats[i] = float(i);
  for (uint i = thread_id(); i < SIDE * SIDE / 8; i += THREADS) {
    uvec4 bits = uvec4(0);
    UNROLL for (uint j = 0; j < 8; ++j)
      pack(Data(0ul), bits, j, float(8 * i + j));
    halves[i] = bits;
  }
  barrier();

  MatrixSum sum;
  MatrixA left;
  MatrixB right;
  coopMatLoad(sum, floats, 0, SIDE, ROW_MAJOR);
  coopMatLoad(left, halves, 0, SIDE / 8, ROW_MAJOR);
  coopMatLoad(right, halves, 0, SIDE / 8, ROW_MAJOR);
  REPORT(0, sum);
  REPORT(1, left);
  REPORT(2, right);
}
