// The engine for any dtype and device: a thread sums PART_M x PART_N outputs in registers. Its rows and columns come
// in fours, spread over the tile, so that neighbouring threads read neighbouring shared memory, 16 bytes at a time.
// A value there is an element as a Sum, or with DEPTH above one a word of that many elements along k, for `dot_add`.

#if DEPTH > 1
#include "lib/dot.glsl"
#define Four uvec4
#elif SumType == FLOAT32
#define Four vec4
#elif SumType == FLOAT64
#define Four dvec4
#elif SumType == INT32
#define Four ivec4
#else
#define Four SumValue[4]
#endif

// Shared memory has a row for each value along k. Each vector along k starts SKEW later, which spreads transposing
// stores over banks.
const uint TILE_ROWS = TILE_K / DEPTH, VECTOR_ROWS = VECTOR_WIDTH / DEPTH;
const uint SKEW = max(8 * VECTOR_WIDTH / TILE_K, 1);

// How the rows of one operand are laid out, in fours.
struct Rows {
  uint width;   // Values in a row.
  uint part;    // Of them, a thread's.
  bool paired;  // A vector is two fours, and a thread owns the same two. They lie half a row apart.
};
const Rows A_ROWS = Rows(TILE_M, PART_M, VECTOR_WIDTH == 8 && PART_M == 8);
const Rows B_ROWS = Rows(TILE_N, PART_N, VECTOR_WIDTH == 8 && PART_N == 8);
#define GAP(rows) (rows.paired ? SKEW / 2 : 0)
#define ROW(rows, k) ((k) * (rows.width / 4 + GAP(rows)) + (k) / VECTOR_ROWS * SKEW)

shared Four a_tile[STAGES * ROW(A_ROWS, TILE_ROWS)];
shared Four b_tile[STAGES * ROW(B_ROWS, TILE_ROWS)];

// From one of a thread's fours to the next.
uint four_step(const Rows rows) { return rows.width / rows.part + GAP(rows); }
// Where in its row value x is.
uint four_of(const Rows rows, uint x) { return rows.paired ? x / 8 + x / 4 % 2 * four_step(rows) : x / 4; }
// Which value is a thread's i-th.
uint owned_value(const Rows rows, uint thread, uint i) {
  return rows.paired ? 8 * thread + i : 4 * (thread + i / 4 * four_step(rows)) + i % 4;
}

// The values of a bundle: `value_along` k from its one vector, or `value_across` k from all of them.
uvec4 bundle[DEPTH];
#if DEPTH == 1
#define value_along(j, conjugate) element_of(bundle[0], j, conjugate)
#define value_across value_along
#define accumulate multiply_add
#else
#define value_along(j, conjugate) bundle[0][j]
#define accumulate dot_add
uint value_across(uint j, const int conjugate) {
  const int size = 32 / DEPTH;
  uint word = 0;
  UNROLL for (int k = 0; k < DEPTH; ++k)
    word |= bitfieldExtract(bundle[k][j / DEPTH], int(j % DEPTH) * size, size) << k * size;
  return word;
}
#endif

// Takes a thread's i-th vector, and stores a bundle once it is complete.
#define DEFINE_STAGE(name, tile, rows, ALONG_K, CONJUGATE)                                                       \
  void name(uint stage, uint i, uvec2 position, uvec4 bits) {                                                    \
    bundle[i % BUNDLE(ALONG_K)] = bits;                                                                          \
    if ((i + 1) % BUNDLE(ALONG_K) != 0) return;                                                                  \
    const uint first = stage * ROW(rows, TILE_ROWS) + ROW(rows, position.y / DEPTH) + four_of(rows, position.x); \
    if (ALONG_K != 0 || VECTOR_WIDTH < 4) {                                                                      \
      UNROLL for (uint j = 0; j < VECTOR_ROWS; ++j) {                                                            \
        const uvec2 step = ALONG_K != 0 ? uvec2(ROW(rows, j), 0) : uvec2(0, j);                                  \
        tile[first + step.x][position.x % 4 + step.y] = value_along(j, CONJUGATE);                               \
      }                                                                                                          \
    } else {                                                                                                     \
      UNROLL for (uint four = 0; four < VECTOR_WIDTH / 4; ++four) {                                              \
        Four values;                                                                                             \
        UNROLL for (uint j = 0; j < 4; ++j) values[j] = value_across(4 * four + j, CONJUGATE);                   \
        tile[first + four_of(rows, 4 * four)] = values;                                                          \
      }                                                                                                          \
    }                                                                                                            \
  }
DEFINE_STAGE(stage_a, a_tile, A_ROWS, A_ALONG_K, A_CONJUGATE)
DEFINE_STAGE(stage_b, b_tile, B_ROWS, B_ALONG_K, B_CONJUGATE)

const uint THREADS_M = TILE_M / PART_M;
const uint THREADS_N = TILE_N / PART_N;

// Thirty-two consecutive threads form a 4 x 8 block, which reads less than a line of them would.
uvec2 thread_position() {
  const uint thread = thread_id();
  if (THREADS_M % 4 != 0 || THREADS_N % 8 != 0) return uvec2(thread / THREADS_N, thread % THREADS_N);
  const uint block = thread / 32, blocks_n = max(THREADS_N / 8, 1);
  return uvec2(block / blocks_n * 4 + thread / 8 % 4, block % blocks_n * 8 + thread % 8);
}

SumValue sums[PART_M][PART_N];

void clear_sums() {
  UNROLL for (uint i = 0; i < PART_M * PART_N; ++i)
    sums[i / PART_N][i % PART_N] = convert(Sum, 0);
}

void multiply(uint stage) {
  const uvec2 first = stage * uvec2(ROW(A_ROWS, TILE_ROWS), ROW(B_ROWS, TILE_ROWS)) + thread_position();
  UNROLL_STEP for (uint k = 0; k < TILE_ROWS; ++k) {
    Four a[PART_M / 4], b[PART_N / 4];
    UNROLL for (uint i = 0; i < PART_M / 4; ++i)
      a[i] = a_tile[first.x + ROW(A_ROWS, k) + i * four_step(A_ROWS)];
    UNROLL for (uint j = 0; j < PART_N / 4; ++j)
      b[j] = b_tile[first.y + ROW(B_ROWS, k) + j * four_step(B_ROWS)];
    UNROLL for (uint i = 0; i < PART_M; ++i) {
      UNROLL for (uint j = 0; j < PART_N; ++j)
        sums[i][j] = accumulate(a[i / 4][i % 4], b[j / 4][j % 4], sums[i][j]);
    }
  }
}

void emit_sums(uvec2 corner) {
  const uvec2 thread = thread_position();
  UNROLL for (uint i = 0; i < PART_M; ++i) {
    UNROLL for (uint j = 0; j < PART_N; j += OUTPUT_WIDTH) {
      SumValue vector[OUTPUT_WIDTH];
      UNROLL for (uint c = 0; c < OUTPUT_WIDTH; ++c)
        vector[c] = sums[i][j + c];
      emit(corner.x + owned_value(A_ROWS, thread.x, i), corner.y + owned_value(B_ROWS, thread.y, j), vector);
    }
  }
}
