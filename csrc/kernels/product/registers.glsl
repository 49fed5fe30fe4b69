// The engine for any dtype and device: a thread sums PART_M x PART_N outputs in registers. Its rows and columns come
// in fours, spread over the tile, so that neighbouring threads read neighbouring shared memory, 16 bytes at a time.

#if SumType == FLOAT32
#define Four vec4
#else
#define Four SumValue[4]
#endif

// One row for each k. The padding spreads the transposing stores over the banks.
const uint A_PITCH = TILE_M / 4 + 1;
const uint B_PITCH = TILE_N / 4 + 1;
shared Four a_tile[STAGES * TILE_K * A_PITCH];
shared Four b_tile[STAGES * TILE_K * B_PITCH];

#define DEFINE_STAGE(name, tile, PITCH, ALONG_K, CONJUGATE)                                    \
  void name(uint stage, uvec2 position, uvec4 run) {                                           \
    const uint first = (stage * TILE_K + position.y) * PITCH + position.x / 4;                 \
    if (ALONG_K != 0 || RUN < 4) {                                                             \
      UNROLL for (uint j = 0; j < RUN; ++j) {                                                  \
        const uvec2 step = ALONG_K != 0 ? uvec2(j * PITCH, 0) : uvec2(0, j);                   \
        tile[first + step.x][position.x % 4 + step.y] = element_of(run, j, CONJUGATE);         \
      }                                                                                        \
    } else {                                                                                   \
      UNROLL for (uint i = 0; i < RUN / 4; ++i) {                                              \
        Four values;                                                                           \
        UNROLL for (uint j = 0; j < 4; ++j) values[j] = element_of(run, 4 * i + j, CONJUGATE); \
        tile[first + i] = values;                                                              \
      }                                                                                        \
    }                                                                                          \
  }
DEFINE_STAGE(stage_a, a_tile, A_PITCH, A_ALONG_K, A_CONJUGATE)
DEFINE_STAGE(stage_b, b_tile, B_PITCH, B_ALONG_K, B_CONJUGATE)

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
  const uvec2 first = stage * TILE_K * uvec2(A_PITCH, B_PITCH) + thread_position();
  UNROLL_ON_GPU for (uint k = 0; k < TILE_K; ++k) {
    Four a[PART_M / 4], b[PART_N / 4];
    UNROLL for (uint i = 0; i < PART_M / 4; ++i)
      a[i] = a_tile[first.x + k * A_PITCH + i * THREADS_M];
    UNROLL for (uint j = 0; j < PART_N / 4; ++j)
      b[j] = b_tile[first.y + k * B_PITCH + j * THREADS_N];
    UNROLL for (uint i = 0; i < PART_M; ++i) {
      UNROLL for (uint j = 0; j < PART_N; ++j)
        sums[i][j] = multiply_add(a[i / 4][i % 4], b[j / 4][j % 4], sums[i][j]);
    }
  }
}

void emit_sums(uvec2 corner) {
  const uvec2 first = corner + 4 * thread_position();
  UNROLL for (uint i = 0; i < PART_M; ++i) {
    UNROLL for (uint j = 0; j < PART_N; j += OUTPUT_WIDTH) {
      SumValue run[OUTPUT_WIDTH];
      UNROLL for (uint c = 0; c < OUTPUT_WIDTH; ++c)
        run[c] = sums[i][j + c];
      emit(first.x + i / 4 * 4 * THREADS_M + i % 4, first.y + j / 4 * 4 * THREADS_N + j % 4, run);
    }
  }
}
