// The engine of tiles.glsl in float32 registers, for any device, dtype and head size. The group is one team, in which
// LANES threads share a row. Every product passes its operands through shared memory in chunks, held rows included.
// There a word is a float, or with DOTS two neighbours along the product's inner dimension, still in their half type.
#include "lib/group.glsl"
#if DOTS
#include "lib/dot.glsl"
#endif

#define RUN 4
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

#if DOTS

const uint PACKED = 2;  // Elements in a word.
#define Words uvec4
#define add_product(sum, a, b) sum = dot_add(a, b, sum)

void add_products(inout vec4 sum, uint a, uvec4 b) {
  UNROLL for (uint j = 0; j < 4; ++j)
    add_product(sum[j], a, b[j]);
}

uint word_of(float xs[COLUMNS], const uint first) {
  uvec4 bits = uvec4(0);
  pack(Data(0ul), bits, 0, xs[first]);
  pack(Data(0ul), bits, 1, xs[first + 1]);
  return bits.x;
}

uvec4 load_along(Matrix matrix, uint row, uint column) { return bits_at(matrix, row, column, 8); }

uvec4 load_across(Matrix matrix, uint row, uint column) {
  const uvec2 low = bits_at(matrix, row, column, 4).xy, high = bits_at(matrix, row + LANES, column, 4).xy;
  const uvec2 even = low & 0xffffu | high << 16, odd = low >> 16 | high & 0xffff0000u;
  return uvec4(even.x, odd.x, even.y, odd.y);
}

#else

const uint PACKED = 1;
#define Words vec4
#define add_product(sum, a, b) sum += a * b
#define add_products add_product
#define word_of(xs, first) xs[first]

vec4 load_along(Matrix matrix, uint row, uint column) {
  float run[4];
  load_run(matrix, row, column, run);
  return vec4(run[0], run[1], run[2], run[3]);
}
#define load_across load_along

#endif

// Pitches count vectors of four words, and are odd so that consecutive rows are in different banks.
const uint VECTOR = 4 * PACKED;
const uint CHUNK = 8;  // Vectors of the head, in `multiply`.
const uint CHUNK_PITCH = CHUNK + 1;
const uint WEIGHT_PITCH = TILE / VECTOR + 1;
const uint WEIGHT_CHUNK = min(TILE * CHUNK / SLICE, TILE / VECTOR);  // Vectors of weights, in `accumulate`.

shared Words lefts[BLOCK * max(CHUNK_PITCH, WEIGHT_PITCH)];
shared Words rights[TILE * CHUNK_PITCH];

#define STAGE(target, matrix, row, column, rows)                                                \
  UNROLL for (uint i = 0; i < rows * CHUNK; i += THREADS) {                                     \
    const uvec2 at = uvec2((i + thread_id()) / CHUNK, thread_id() % CHUNK);                     \
    target[at.x * CHUNK_PITCH + at.y] = load_along(matrix, row + at.x, column + at.y * VECTOR); \
  }

// Unrolled, these loops load so far ahead that they spill.
#if FRUGAL
#define ALONG_CHUNK [[dont_unroll]]
#else
#define ALONG_CHUNK
#endif

void multiply(const uint slot, out float scores[ROWS][COLUMNS]) {
  UNROLL for (uint i = 0; i < ROWS * COLUMNS; ++i)
    scores[i / COLUMNS][i % COLUMNS] = 0;
  for (uint from = 0; from < held[slot].columns; from += CHUNK * VECTOR) {
    barrier();
    STAGE(lefts, held[slot], first_held, from, BLOCK);
    STAGE(rights, streamed[slot], first_streamed, from, TILE);
    barrier();
    ALONG_CHUNK for (uint k = 0; k < min(CHUNK, DEPTH / VECTOR); ++k) {
      Words left[ROWS];
      UNROLL for (uint r = 0; r < ROWS; ++r)
        left[r] = lefts[(first_row() + row_offset(r)) * CHUNK_PITCH + k];
      UNROLL for (uint c = 0; c < COLUMNS; ++c) {
        const Words right = rights[(first_column() + column_offset(c)) * CHUNK_PITCH + k];
        UNROLL for (uint r = 0; r < ROWS; ++r) {
          UNROLL for (uint j = 0; j < 4; ++j)
            add_product(scores[r][c], left[r][j], right[j]);
        }
      }
    }
  }
}

// Place j of a vector of weights is the tile's row LANES * j after its first, so that a thread stores whole vectors.
void accumulate(const uint sum, float weights[ROWS][COLUMNS]) {
  barrier();
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    UNROLL for (uint c = 0; c < COLUMNS; c += VECTOR) {
      lefts[(first_row() + row_offset(r)) * WEIGHT_PITCH + c / VECTOR * LANES + first_column()] =
          Words(word_of(weights[r], c), word_of(weights[r], c + PACKED), word_of(weights[r], c + 2 * PACKED),
                word_of(weights[r], c + 3 * PACKED));
    }
  }
  ALONG_CHUNK for (uint first = 0; first < TILE / VECTOR; first += WEIGHT_CHUNK) {
    if (first > 0) barrier();
    UNROLL for (uint i = 0; i < WEIGHT_CHUNK * SLICE; i += THREADS) {
      const uint line = (i + thread_id()) / (SLICE / 4);
      const uint vector = first + line / 4;
      const uint row = vector / LANES * (VECTOR * LANES) + vector % LANES + line % 4 * (PACKED * LANES);
      const uint column = slice_begin() + thread_id() % (SLICE / 4) * 4;
      rights[i + thread_id()] = load_across(streamed[SUMMED_SLOT(sum)], first_streamed + row, column);
    }
    barrier();
    ALONG_CHUNK for (uint k = 0; k < WEIGHT_CHUNK; ++k) {
      Words left[ROWS];
      UNROLL for (uint r = 0; r < ROWS; ++r)
        left[r] = lefts[(first_row() + row_offset(r)) * WEIGHT_PITCH + first + k];
      UNROLL for (uint j = 0; j < 4; ++j) {
        UNROLL for (uint c = 0; c < SUM_COLUMNS / RUN; ++c) {
          const Words right = rights[(4 * k + j) * (SLICE / 4) + c * LANES + first_column()];
          UNROLL for (uint r = 0; r < ROWS; ++r)
            add_products(sums[sum][r][c], left[r][j], right);
        }
      }
    }
  }
}
