// Calls `apply`, which elementwise.cpp generates, on every element.
// A thread owns WIDTH elements: adjacent ones when VECTORIZED, and otherwise ones THREADS apart. When CROSSED they are
// adjacent only in a transposed input, and are the layout's whole first dimension.
// ACCESSi says how input i is read, and RANK is the capacity of the layout.
#ifdef MAY_FAIL
#include "lib/bounds.glsl"
#endif
#include "lib/layout.glsl"

#define STRIDED 0
#define VECTOR 1
#define BROADCAST 2  // The same along the innermost dimension.
#define CONSTANT 3   // A number from the CPU, in the arguments.

#define OPERANDS (OUTPUTS + INPUTS)
DEFINE_LAYOUT(Layout, RANK, OPERANDS)

#define DECLARE_OUTPUT(i) Output##i output##i;
#define DECLARE_INPUT(i) Input##i input##i;
#define DECLARE_SCALAR(i) T scalar##i;
struct Arguments {
  FOR_EACH_OUTPUT(DECLARE_OUTPUT)
  FOR_EACH_INPUT(DECLARE_INPUT)
#ifdef MAY_FAIL
  Bounds bounds;
#endif
#if INDEXED
  int64_t first_index;
#endif
  FOR_EACH_SCALAR(DECLARE_SCALAR)
#if HAS_CONSTANT
  ScalarBits constant;
#endif
  uint count;
  Layout strides;
};
KERNEL_ARGUMENTS(Arguments);

#if HAS_CONSTANT
#define CONSTANT_BITS args.constant
#else
#define CONSTANT_BITS ScalarBits(uint[](0, 0, 0, 0))
#endif

#define LOAD(i)                                                                     \
  Input##i##Value x##i[WIDTH];                                                      \
  if (ACCESS##i == VECTOR && whole) {                                               \
    load(args.input##i, offsets[0][OUTPUTS + i], x##i);                             \
  } else {                                                                          \
    UNROLL for (uint j = 0; j < WIDTH; ++j) {                                       \
      if (ACCESS##i == CONSTANT) {                                                  \
        x##i[j] = scalar(Input##i, CONSTANT_BITS);                                  \
      } else {                                                                      \
        const bool repeats = ACCESS##i == BROADCAST && j > 0;                       \
        x##i[j] = repeats ? x##i[0] : load(args.input##i, offsets[j][OUTPUTS + i]); \
      }                                                                             \
    }                                                                               \
  }

#define STORE(i)                                                                        \
  if (VECTORIZED != 0 && CROSSED == 0 && whole) {                                       \
    store(args.output##i, offsets[0][i], y##i);                                         \
  } else {                                                                              \
    UNROLL for (uint j = 0; j < WIDTH; ++j) {                                           \
      if (first + j * STEP < args.count) store(args.output##i, offsets[j][i], y##i[j]); \
    }                                                                                   \
  }

#define DECLARE_RESULT(i) Output##i##Value y##i[WIDTH];
#define PASS_INPUT(i) x##i[j],
#define PASS_SCALAR(i) args.scalar##i,
#if INDEXED
#define PASS_INDEX args.first_index + int64_t(first + j * STEP),
#else
#define PASS_INDEX
#endif
#if OUTPUTS == 1
#define PASS_OUTPUTS y0[j]
#elif OUTPUTS == 2
#define PASS_OUTPUTS y0[j], y1[j]
#else
#define PASS_OUTPUTS y0[j], y1[j], y2[j]
#endif

const uint STEP = VECTORIZED != 0 ? 1 : THREADS;

void main() {
  const uint first = group_id().x * THREADS * WIDTH + thread_id() * (VECTORIZED != 0 ? WIDTH : 1);
  if (first >= args.count) return;
  // Rows are whole vectors, so only a one-dimensional tensor has a tail.
  const bool whole = RANK > 1 || first + WIDTH <= args.count;

  // Past the end, a thread reads the last element again and drops the result.
  uint offsets[WIDTH][OPERANDS];
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    if (CROSSED != 0 && j > 0) {
      UNROLL for (uint i = 0; i < OPERANDS; ++i)
        offsets[j][i] = offsets[j - 1][i] + args.strides.strides[i];
    } else {
      locate(args.strides, j == 0 ? first : min(first + j * STEP, args.count - 1), offsets[j]);
    }
  }

  FOR_EACH_INPUT(LOAD);
  FOR_EACH_OUTPUT(DECLARE_RESULT);
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    apply(FOR_EACH_INPUT(PASS_INPUT) FOR_EACH_SCALAR(PASS_SCALAR) PASS_INDEX PASS_OUTPUTS);
  }
  FOR_EACH_OUTPUT(STORE);
#ifdef MAY_FAIL
  if (failed) report_failure(args.bounds);
#endif
}
