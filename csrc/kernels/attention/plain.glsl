// The engine of tiles.glsl in float32 registers, for any device, dtype and head size. The group is one team of
// 16 x 8 threads. Every product passes its operands through shared memory in chunks, held rows included.
#include "lib/group.glsl"

#define RUN 4
const uint LANES = 8;  // That share a row.
const uint ROWS = BLOCK * LANES / THREADS;
const uint COLUMNS = TILE / LANES;
const uint SUM_COLUMNS = SLICE / LANES;

uint team_begin() { return 0; }
uint team_end() { return BLOCK; }
uint first_row() { return thread_id() / LANES % 8 + thread_id() / (LANES * 8) * (8 * ROWS); }
uint first_column() { return thread_id() % LANES; }
uint first_sum_column() { return first_column() * RUN; }
#define row_offset(r) ((r) * 8)
#define column_offset(c) ((c) * LANES)
#define sum_column_offset(c) ((c) / RUN * (RUN * LANES) + (c) % RUN)

DEFINE_GROUP_REDUCE(group_max, float, max)
DEFINE_GROUP_REDUCE(group_sum, float, add)
float row_max(float x) { return group_max(x, LANES); }
float row_sum(float x) { return group_sum(x, LANES); }

vec4 sums[SUMS][ROWS][SUM_COLUMNS / RUN];
#define SUM(sum, r, c) sums[sum][r][(c) / RUN][(c) % RUN]

void clear_sums(const uint sum) {
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    UNROLL for (uint j = 0; j < SUM_COLUMNS / RUN; ++j)
      sums[sum][r][j] = vec4(0);
  }
}

Matrix held[HELD], streamed[2];
uint first_held, first_fetched, first_streamed;

void hold(const uint slot, Matrix matrix, uint first) {
  held[slot] = matrix;
  first_held = first;
}

void fetch(Matrix a, Matrix b, uint first) {
  streamed[0] = a;
  streamed[1] = b;
  first_fetched = first;
}

void commit() { first_streamed = first_fetched; }

// Pitches count vectors, and are odd so that consecutive rows are in different banks.
const uint CHUNK = 32;  // Of the head, in `multiply`.
const uint CHUNK_PITCH = CHUNK / 4 + 1;
const uint WEIGHT_PITCH = TILE / 4 + 1;
const uint CHUNK_ROWS = TILE * CHUNK / SLICE;  // Of the tile, in `accumulate`.

shared vec4 lefts[BLOCK * max(CHUNK_PITCH, WEIGHT_PITCH)];
shared vec4 rights[TILE * CHUNK_PITCH];

#define STAGE(target, pitch, matrix, row, column, rows, columns)                            \
  UNROLL for (uint i = 0; i < rows * columns / 4; i += THREADS) {                           \
    const uvec2 at = uvec2((i + thread_id()) / (columns / 4), thread_id() % (columns / 4)); \
    float run[4];                                                                           \
    load_run(matrix, row + at.x, column + at.y * 4, run);                                   \
    target[at.x * (pitch) + at.y] = vec4(run[0], run[1], run[2], run[3]);                   \
  }

void multiply(const uint slot, out float scores[ROWS][COLUMNS]) {
  UNROLL for (uint i = 0; i < ROWS * COLUMNS; ++i)
    scores[i / COLUMNS][i % COLUMNS] = 0;
  for (uint from = 0; from < held[slot].columns; from += CHUNK) {
    barrier();
    STAGE(lefts, CHUNK_PITCH, held[slot], first_held, from, BLOCK, CHUNK);
    STAGE(rights, CHUNK_PITCH, streamed[slot], first_streamed, from, TILE, CHUNK);
    barrier();
    for (uint k = 0; k < CHUNK / 4; ++k) {
      vec4 left[ROWS];
      UNROLL for (uint r = 0; r < ROWS; ++r)
        left[r] = lefts[(first_row() + row_offset(r)) * CHUNK_PITCH + k];
      UNROLL for (uint c = 0; c < COLUMNS; ++c) {
        const vec4 right = rights[(first_column() + column_offset(c)) * CHUNK_PITCH + k];
        UNROLL for (uint r = 0; r < ROWS; ++r) {
          UNROLL for (uint j = 0; j < 4; ++j)
            scores[r][c] += left[r][j] * right[j];
        }
      }
    }
  }
}

// Place j of a vector of weights is the tile's row LANES * j after its first, so that a thread stores whole vectors.
void accumulate(const uint sum, float weights[ROWS][COLUMNS], const uint slot, uint from) {
  barrier();
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    UNROLL for (uint c = 0; c < COLUMNS; c += 4) {
      lefts[(first_row() + row_offset(r)) * WEIGHT_PITCH + c / 4 * LANES + first_column()] =
          vec4(weights[r][c], weights[r][c + 1], weights[r][c + 2], weights[r][c + 3]);
    }
  }
  for (uint first = 0; first < TILE / 4; first += CHUNK_ROWS / 4) {
    if (first > 0) barrier();
    UNROLL for (uint i = 0; i < CHUNK_ROWS * SLICE / 4; i += THREADS) {
      const uint line = (i + thread_id()) / (SLICE / 4);
      const uint vector = first + line / 4;
      const uint row = vector / LANES * (4 * LANES) + vector % LANES + line % 4 * LANES;
      float run[4];
      load_run(streamed[slot], first_streamed + row, from + thread_id() % (SLICE / 4) * 4, run);
      rights[i + thread_id()] = vec4(run[0], run[1], run[2], run[3]);
    }
    barrier();
    for (uint k = 0; k < CHUNK_ROWS / 4; ++k) {
      vec4 left[ROWS];
      UNROLL for (uint r = 0; r < ROWS; ++r)
        left[r] = lefts[(first_row() + row_offset(r)) * WEIGHT_PITCH + first + k];
      UNROLL for (uint j = 0; j < 4; ++j) {
        UNROLL for (uint c = 0; c < SUM_COLUMNS / RUN; ++c) {
          const vec4 right = rights[(4 * k + j) * (SLICE / 4) + c * LANES + first_column()];
          UNROLL for (uint r = 0; r < ROWS; ++r)
            sums[sum][r][c] += left[r][j] * right;
        }
      }
    }
  }
}
