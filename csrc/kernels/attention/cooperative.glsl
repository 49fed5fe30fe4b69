// The engine of tiles.glsl on cooperative matrices. A team is a subgroup. Its held rows, scores and sums stay in
// registers, and tiles pass through STAGES buffers of shared memory.
//
// Of each matrix a thread holds HELD_ROWS x HELD_COLUMNS elements. matrix_layout.cpp says which, in tables:
//   LANE_ROWS, LANE_COLUMNS            what each bit of the lane adds to the position of the first
//   ROW_OFFSETS, COLUMN_OFFSETS        how far the others are from the first
//   SUM_*_ELEMENTS, LEFT_*_ELEMENTS    what a row and a column add to the element's number, in each kind of matrix
#define ENTRY(table, i) (uint(table) >> 4 * (i) & 15u)

// Small matrices make these loops long, and unrolled they take lavapipe minutes to compile.
#if MATRIX_M < 16
#define ALONG_HEAD [[dont_unroll]]
#else
#define ALONG_HEAD UNROLL
#endif

const uint SIDE = MATRIX_M;
const uint TEAMS = THREADS / SUBGROUP_SIZE;
const uint TEAM_ROWS = BLOCK / TEAMS;
const uint STACK = TEAM_ROWS / SIDE;  // Of matrices, one above the other.

const uint ROWS = STACK * HELD_ROWS;
const uint COLUMNS = TILE / SIDE * HELD_COLUMNS;
const uint SUM_COLUMNS = SLICE / SIDE * HELD_COLUMNS;

uint lane_offset(const uint table) {
  uint offset = 0;
  UNROLL for (uint bit = 0; 1u << bit < SUBGROUP_SIZE; ++bit) {
    offset |= (gl_SubgroupInvocationID >> bit & 1u) * ENTRY(table, bit);
  }
  return offset;
}

uint team_begin() { return gl_SubgroupID * TEAM_ROWS; }
uint team_end() { return team_begin() + TEAM_ROWS; }
uint first_row() { return team_begin() + lane_offset(uint(LANE_ROWS)); }
uint first_column() { return lane_offset(uint(LANE_COLUMNS)); }
#define row_offset(r) ((r) / HELD_ROWS * SIDE + ENTRY(ROW_OFFSETS, (r) % HELD_ROWS))
#define column_offset(c) ((c) / HELD_COLUMNS * SIDE + ENTRY(COLUMN_OFFSETS, (c) % HELD_COLUMNS))
#define first_sum_column first_column
#define sum_column_offset column_offset

#define SUM_ELEMENT(r, c) (ENTRY(SUM_ROW_ELEMENTS, (r) % HELD_ROWS) + ENTRY(SUM_COLUMN_ELEMENTS, (c) % HELD_COLUMNS))
#define LEFT_ELEMENT(r, c) (ENTRY(LEFT_ROW_ELEMENTS, r) + ENTRY(LEFT_COLUMN_ELEMENTS, c))

#define ROW_REDUCE(name, combine)                                                          \
  float name(float x) {                                                                    \
    UNROLL for (uint bit = 0; 1u << bit < SUBGROUP_SIZE; ++bit) {                          \
      if (ENTRY(LANE_COLUMNS, bit) != 0) x = combine(x, subgroupShuffleXor(x, 1u << bit)); \
    }                                                                                      \
    return x;                                                                              \
  }
ROW_REDUCE(row_max, max)
ROW_REDUCE(row_sum, add)

#if CONVERTS_IN_REGISTERS

// Makes a left operand of the elements that this thread would hold of a sum.
MatrixA as_left_operand(float xs[HELD_ROWS][HELD_COLUMNS]) {
  MatrixA left;
  UNROLL for (uint r = 0; r < HELD_ROWS; ++r) {
    UNROLL for (uint c = 0; c < HELD_COLUMNS; ++c)
      left[LEFT_ELEMENT(r, c)] = MatrixElement(xs[r][c]);
  }
  return left;
}

#else

shared MatrixElement exchange[TEAMS * SIDE * SIDE];

MatrixA as_left_operand(float xs[HELD_ROWS][HELD_COLUMNS]) {
  const uint first = gl_SubgroupID * SIDE * SIDE;
  const uint own = first + lane_offset(uint(LANE_ROWS)) * SIDE + first_column();
  subgroupBarrier();
  UNROLL for (uint r = 0; r < HELD_ROWS; ++r) {
    UNROLL for (uint c = 0; c < HELD_COLUMNS; ++c) {
      exchange[own + row_offset(r) * SIDE + column_offset(c)] = MatrixElement(xs[r][c]);
    }
  }
  subgroupBarrier();
  MatrixA left;
  coopMatLoad(left, exchange, first, SIDE, ROW_MAJOR);
  return left;
}

#endif

MatrixA held[HELD][STACK][DEPTH / SIDE];
MatrixSum sums[SUMS][STACK][SLICE / SIDE];
#define SUM(sum, r, c) sums[sum][(r) / HELD_ROWS][(c) / HELD_COLUMNS][SUM_ELEMENT(r, c)]

void clear_sums(const uint sum) {
  UNROLL for (uint i = 0; i < STACK; ++i) {
    ALONG_HEAD for (uint j = 0; j < SLICE / SIDE; ++j) sums[sum][i][j] = MatrixSum(0.0);
  }
}

void hold(const uint slot, Matrix matrix, uint first) {
  UNROLL for (uint i = 0; i < STACK; ++i) {
    ALONG_HEAD for (uint k = 0; k < DEPTH / SIDE; ++k) {
      float xs[HELD_ROWS][HELD_COLUMNS];
      UNROLL for (uint r = 0; r < HELD_ROWS; ++r) {
        UNROLL for (uint c = 0; c < HELD_COLUMNS; c += RUN) {
          float run[RUN];
          load_run(matrix, first + first_row() + i * SIDE + row_offset(r), first_column() + k * SIDE + column_offset(c),
                   run);
          UNROLL for (uint j = 0; j < RUN; ++j)
            xs[r][c + j] = run[j];
        }
      }
      held[slot][i][k] = as_left_operand(xs);
    }
  }
}

// In vectors of eight elements. One of padding keeps the rows of a matrix in different banks.
const uint ROW_VECTORS = DEPTH / 8;
const uint PITCH = ROW_VECTORS + 1;
const uint TILE_VECTORS = TILE * ROW_VECTORS;
const uint FETCHES = (TILE_VECTORS + THREADS - 1) / THREADS;

shared uvec4 tiles[STAGES * 2 * TILE * PITCH];
uint stage = 0;
uvec4 fetched[2][FETCHES];

uint tile_index(const uint slot, uint row, uint column) {
  return ((stage * 2 + slot) * TILE + row) * PITCH + column / 8;
}

// The row and the column of the thread's vector i.
uvec2 fetch_position(uint i) {
  if (THREADS % ROW_VECTORS == 0) {
    return uvec2(thread_id() / ROW_VECTORS + i * (THREADS / ROW_VECTORS), thread_id() % ROW_VECTORS * 8);
  }
  const uint index = i * THREADS + thread_id();
  return uvec2(index / ROW_VECTORS, index % ROW_VECTORS * 8);
}

bool in_tile(uvec2 at) { return TILE_VECTORS % THREADS == 0 || at.x < TILE; }

void fetch_one(const uint slot, Matrix matrix, uint first) {
  UNROLL for (uint i = 0; i < FETCHES; ++i) {
    const uvec2 at = fetch_position(i);
    const bool inside = in_tile(at) && first + at.x < matrix.rows && at.y < matrix.columns;
    fetched[slot][i] = bits_if(inside, address_of(matrix, first + at.x, at.y), 8);
  }
}

void fetch(Matrix a, Matrix b, uint first) {
  fetch_one(0, a, first);
  fetch_one(1, b, first);
}

void commit() {
  if (STAGES == 1) barrier();
  stage = STAGES - 1 - stage;
  UNROLL for (uint slot = 0; slot < 2; ++slot) {
    UNROLL for (uint i = 0; i < FETCHES; ++i) {
      const uvec2 at = fetch_position(i);
      if (in_tile(at)) tiles[tile_index(slot, at.x, at.y)] = fetched[slot][i];
    }
  }
  barrier();
}

void multiply(const uint slot, out float scores[ROWS][COLUMNS]) {
  MatrixSum products[STACK][TILE / SIDE];
  UNROLL for (uint i = 0; i < STACK; ++i) {
    UNROLL for (uint j = 0; j < TILE / SIDE; ++j)
      products[i][j] = MatrixSum(0.0);
  }
  ALONG_HEAD for (uint k = 0; k < DEPTH / SIDE; ++k) {
    UNROLL for (uint j = 0; j < TILE / SIDE; ++j) {
      MatrixB right;
      coopMatLoad(right, tiles, tile_index(slot, j * SIDE, k * SIDE), PITCH, COLUMN_MAJOR);
      UNROLL for (uint i = 0; i < STACK; ++i)
        products[i][j] = coopMatMulAdd(held[slot][i][k], right, products[i][j]);
    }
  }
  UNROLL for (uint r = 0; r < ROWS; ++r) {
    UNROLL for (uint c = 0; c < COLUMNS; ++c)
      scores[r][c] = products[r / HELD_ROWS][c / HELD_COLUMNS][SUM_ELEMENT(r, c)];
  }
}

void accumulate(const uint sum, float weights[ROWS][COLUMNS], const uint slot, uint from) {
  UNROLL for (uint k = 0; k < TILE / SIDE; ++k) {
    MatrixA left[STACK];
    UNROLL for (uint i = 0; i < STACK; ++i) {
      float xs[HELD_ROWS][HELD_COLUMNS];
      UNROLL for (uint r = 0; r < HELD_ROWS; ++r) {
        UNROLL for (uint c = 0; c < HELD_COLUMNS; ++c)
          xs[r][c] = weights[i * HELD_ROWS + r][k * HELD_COLUMNS + c];
      }
      left[i] = as_left_operand(xs);
    }
    ALONG_HEAD for (uint j = 0; j < SLICE / SIDE; ++j) {
      MatrixB right;
      coopMatLoad(right, tiles, tile_index(slot, k * SIDE, j * SIDE) + from / 8, PITCH, ROW_MAJOR);
      UNROLL for (uint i = 0; i < STACK; ++i)
        sums[sum][i][j] = coopMatMulAdd(left[i], right, sums[sum][i][j]);
    }
  }
}
