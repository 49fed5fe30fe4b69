// The engine of tiles.glsl on cooperative matrices. Scores and sums stay in registers. A team is PARTS subgroups, which
// divide a tile's scores among them and the columns of the sums too, so that a wide head needs few registers.
#include "attention/matrix_shares.glsl"
#include "lib/group.glsl"

// Unrolled, these loops take lavapipe minutes to compile.
#if SHORT_UNROLLING || MATRIX_K < 16
#define ALONG_HEAD [[dont_unroll]]
#else
#define ALONG_HEAD UNROLL
#endif

const uint TEAM_ROWS = BLOCK / (THREADS / SUBGROUP_SIZE / PARTS);
const uint STACK = TEAM_ROWS / HEIGHT;  // Of matrices, one above the other.
const uint TILE_PART = TILE / PARTS;
const uint SLICE_PART = SLICE / PARTS;

#define RUN SUM_RUN
const uint ROWS = STACK * SUM_OWN_ROWS;
const uint COLUMNS = TILE_PART / WIDTH * SUM_OWN_COLUMNS;
const uint SUM_COLUMNS = SLICE_PART / WIDTH * SUM_OWN_COLUMNS;

uint part() { return gl_SubgroupID % PARTS; }
uint team_begin() { return gl_SubgroupID / PARTS * TEAM_ROWS; }
uint team_end() { return team_begin() + TEAM_ROWS; }
uint first_row() { return team_begin() + lane_offset(uint(SUM_LANE_ROWS)); }
uint first_column() { return part() * TILE_PART + lane_offset(uint(SUM_LANE_COLUMNS)); }
uint first_sum_column() { return part() * WIDTH + lane_offset(uint(SUM_LANE_COLUMNS)); }
#define sum_column_offset(c) ((c) / SUM_OWN_COLUMNS * (PARTS * WIDTH) + SPREAD(SUM_COLUMN_OFFSETS, c))

#include "attention/tile_buffers.glsl"
// Needs `PITCH`.
#include "attention/held_rows.glsl"

#if PARTS == 1
DEFINE_LANES_REDUCE(row_max, max)
DEFINE_LANES_REDUCE(row_sum, add)
#define team_barrier subgroupBarrier
#else
DEFINE_LANES_REDUCE(lanes_max, max)
DEFINE_LANES_REDUCE(lanes_sum, add)
DEFINE_GROUP_REDUCE(parts_max, float, max)
DEFINE_GROUP_REDUCE(parts_sum, float, add)
float row_max(float x) { return parts_max(lanes_max(x), SUBGROUP_SIZE, PARTS * SUBGROUP_SIZE); }
float row_sum(float x) { return parts_sum(lanes_sum(x), SUBGROUP_SIZE, PARTS * SUBGROUP_SIZE); }
#define team_barrier barrier
#endif

// After `offer(weights)`, `weights_matrix` is matrix i of the team's stack of them, k matrices along the tile.
#if CONVERTS_IN_REGISTERS && PARTS == 1

void offer(float weights[ROWS][COLUMNS]) {}

HeldMatrix weights_matrix(float weights[ROWS][COLUMNS], const uint i, const uint k) {
  HeldMatrix matrix;
  UNROLL for (uint r = 0; r < HELD_OWN_ROWS; ++r) {
    UNROLL for (uint c = 0; c < HELD_OWN_COLUMNS; ++c)
      matrix[HELD_ELEMENT(r, c)] = MatrixElement(weights[i * HELD_OWN_ROWS + r][k * HELD_OWN_COLUMNS + c]);
  }
  return matrix;
}

#else

const uint EXCHANGE_PITCH = TILE + 8;
shared MatrixElement exchange[BLOCK * EXCHANGE_PITCH];

void offer(float weights[ROWS][COLUMNS]) {
  // Between tiles, `commit` has the barrier.
  if (SUMS > 1) team_barrier();
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    UNROLL for (uint c = 0; c < COLUMNS; ++c) {
      const uint index = (first_row() + row_offset(r)) * EXCHANGE_PITCH + first_column() + column_offset(c);
      exchange[index] = MatrixElement(weights[r][c]);
    }
  }
  team_barrier();
}

HeldMatrix weights_matrix(float weights[ROWS][COLUMNS], const uint i, const uint k) {
  HeldMatrix matrix;
  coopMatLoad(matrix, exchange, (team_begin() + i * HEIGHT) * EXCHANGE_PITCH + k * INNER, EXCHANGE_PITCH, BY_ROWS);
  return matrix;
}

#endif

MatrixSum sums[SUMS][STACK][SLICE_PART / WIDTH];
#define SUM(sum, r, c) sums[sum][(r) / SUM_OWN_ROWS][(c) / SUM_OWN_COLUMNS][SUM_ELEMENT(r, c)]

void clear_sums(const uint sum) {
  UNROLL for (uint i = 0; i < STACK; ++i) {
    ALONG_HEAD for (uint j = 0; j < SLICE_PART / WIDTH; ++j) sums[sum][i][j] = MatrixSum(0.0);
  }
}

void multiply(const uint slot, out float scores[ROWS][COLUMNS]) {
  MatrixSum products[STACK][TILE_PART / WIDTH];
  UNROLL for (uint i = 0; i < STACK; ++i) {
    UNROLL for (uint j = 0; j < TILE_PART / WIDTH; ++j)
      products[i][j] = MatrixSum(0.0);
  }
  ALONG_HEAD for (uint k = 0; k < DEPTH / INNER; ++k) {
    HeldMatrix rows[STACK];
    UNROLL for (uint i = 0; i < STACK; ++i)
      rows[i] = held_matrix(slot, i, k);
    UNROLL for (uint j = 0; j < TILE_PART / WIDTH; ++j) {
      TileMatrix tile = tile_rows(slot, part() * TILE_PART + j * WIDTH, k * INNER);
      UNROLL for (uint i = 0; i < STACK; ++i)
        products[i][j] = multiply_add(rows[i], tile, products[i][j]);
    }
  }
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    UNROLL for (uint c = 0; c < COLUMNS; ++c)
      scores[r][c] = products[r / SUM_OWN_ROWS][c / SUM_OWN_COLUMNS][SUM_ELEMENT(r, c)];
  }
}

void add_product(const uint sum, HeldMatrix weights[STACK], const uint k, uint j) {
  TileMatrix tile = tile_columns(sum, k * INNER, j);
  UNROLL for (uint i = 0; i < STACK; ++i)
    sums[sum][i][j] = multiply_add(weights[i], tile, sums[sum][i][j]);
}

void accumulate(const uint sum, float weights[ROWS][COLUMNS]) {
  offer(weights);
  HeldMatrix matrices[TILE / INNER][STACK];
  UNROLL for (uint k = 0; k < TILE / INNER; ++k) {
    UNROLL for (uint i = 0; i < STACK; ++i)
      matrices[k][i] = weights_matrix(weights, i, k);
#if !FRUGAL
    ALONG_HEAD for (uint j = 0; j < SLICE_PART / WIDTH; ++j) add_product(sum, matrices[k], k, j);
#endif
  }
#if FRUGAL
  // Intel's compiler keeps a new sum beside the old one until a branch ends. Without this one it holds them all twice.
  ALONG_HEAD for (uint j = 0; j < SLICE_PART / WIDTH; ++j) {
    if (slice_begin() + j * PARTS * WIDTH < streamed[SUMMED_SLOT(sum)].columns) {
      UNROLL for (uint k = 0; k < TILE / INNER; ++k)
        add_product(sum, matrices[k], k, j);
    }
  }
#endif
}
