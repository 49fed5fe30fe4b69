// Which elements of a cooperative matrix a thread holds, as matrix_layout.cpp found them.
//
// A sum is HEIGHT x WIDTH: a held matrix of HEIGHT x INNER, times a tile's matrix of INNER x WIDTH. If FLIPPED, the
// hardware has the transposes of all three and multiplies them in the other order. That suits a device which gives each
// thread one column of a product, as AMD's and Intel's do: a thread then has one query, whose softmax needs few
// shuffles.
//
// These parameters start with SUM_ or HELD_. A table says what each bit of a number adds, in four bits.
//   OWN_ROWS, OWN_COLUMNS          a thread holds every crossing of so many rows and columns
//   LANE_ROWS, LANE_COLUMNS        tables from the lane to the first of them
//   ROW_OFFSETS, COLUMN_OFFSETS    tables from the count of the others to their distance from the first
//   ROW_ELEMENTS, COLUMN_ELEMENTS  tables from that count to the element's number
//   RUN                            how many of the columns are neighbours
const uint INNER = MATRIX_K;
#if FLIPPED
const uint HEIGHT = MATRIX_N;
const uint WIDTH = MATRIX_M;
#define HeldMatrix MatrixB
#define TileMatrix MatrixA
#define multiply_add(held, tile, sum) coopMatMulAdd(tile, held, sum)
#define BY_ROWS COLUMN_MAJOR
#define BY_COLUMNS ROW_MAJOR
#else
const uint HEIGHT = MATRIX_M;
const uint WIDTH = MATRIX_N;
#define HeldMatrix MatrixA
#define TileMatrix MatrixB
#define multiply_add(held, tile, sum) coopMatMulAdd(held, tile, sum)
#define BY_ROWS ROW_MAJOR
#define BY_COLUMNS COLUMN_MAJOR
#endif

#define ENTRY(table, bit) (uint(table) >> 4 * (bit) & 15u)
#define TERM(table, number, bit) (((number) >> (bit) & 1u) * ENTRY(table, bit))
#define SPREAD(table, i) (TERM(table, i, 0) + TERM(table, i, 1) + TERM(table, i, 2) + TERM(table, i, 3))
// Mesa unrolls a loop only if it compares the counter itself.
#define FOR_EACH_LANE_BIT(bit) UNROLL for (uint bit = 0; bit < 8; ++bit)

uint lane_offset(const uint table) {
  uint offset = 0;
  FOR_EACH_LANE_BIT(bit) offset |= TERM(table, gl_SubgroupInvocationID, bit);
  return offset;
}

// These take a row and a column that count on through several sums.
#define row_offset(r) ((r) / SUM_OWN_ROWS * HEIGHT + SPREAD(SUM_ROW_OFFSETS, r))
#define column_offset(c) ((c) / SUM_OWN_COLUMNS * WIDTH + SPREAD(SUM_COLUMN_OFFSETS, c))
#define SUM_ELEMENT(r, c) (SPREAD(SUM_ROW_ELEMENTS, r) + SPREAD(SUM_COLUMN_ELEMENTS, c))
#define HELD_ELEMENT(r, c) (SPREAD(HELD_ROW_ELEMENTS, r) + SPREAD(HELD_COLUMN_ELEMENTS, c))

// Combines the lanes that share a row of a sum.
#define DEFINE_LANES_REDUCE(name, combine)                                                     \
  float name(float x) {                                                                        \
    FOR_EACH_LANE_BIT(bit) {                                                                   \
      if (ENTRY(SUM_LANE_COLUMNS, bit) != 0) x = combine(x, subgroupShuffleXor(x, 1u << bit)); \
    }                                                                                          \
    return x;                                                                                  \
  }

// Unlike coopMatLoad, it gives zeros outside the matrix.
HeldMatrix load_held(Matrix matrix, uint row, uint column) {
  const uvec2 corner = uvec2(row + lane_offset(uint(HELD_LANE_ROWS)), column + lane_offset(uint(HELD_LANE_COLUMNS)));
  HeldMatrix held;
  UNROLL for (uint r = 0; r < HELD_OWN_ROWS; ++r) {
    UNROLL for (uint c = 0; c < HELD_OWN_COLUMNS; c += HELD_RUN) {
      float run[HELD_RUN];
      load_run(matrix, corner.x + SPREAD(HELD_ROW_OFFSETS, r), corner.y + SPREAD(HELD_COLUMN_OFFSETS, c), run);
      UNROLL for (uint j = 0; j < HELD_RUN; ++j)
        held[HELD_ELEMENT(r, c + j)] = MatrixElement(run[j]);
    }
  }
  return held;
}
