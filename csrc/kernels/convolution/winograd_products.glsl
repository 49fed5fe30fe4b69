// Sixteen products at once, one for each of Winograd's points. A group owns TILE_M x TILE_N sums of all sixteen, and a
// thread PART_M x PART_N of one, in fours that are spread over the tile as in product/registers.glsl.

// How an operand's step lies in shared memory, as [k, point, rows / 4].
struct Side {
  uint first, rows;
  uint threads;  // That share the rows of one point.
  bool along_k;  // Whether neighbouring threads bring neighbours along k. Each k then orders its fours differently.
};
const uint A_SIZE = TILE_K * 16 * TILE_M / 4, B_SIZE = TILE_K * 16 * TILE_N / 4;
const uint THREADS_M = TILE_M / PART_M, THREADS_N = TILE_N / PART_N;
const Side A = Side(0, TILE_M, THREADS_M, A_ALONG_K);
const Side B = Side(A_SIZE, TILE_N, THREADS_N, B_ALONG_K);

// At the end the sums pass through the same memory, ROUND of each thread's rows at a time.
const uint SUMS_PITCH = TILE_N / 4 + 1;
const uint ROUND = 16 * 4 * THREADS_M * SUMS_PITCH <= A_SIZE + B_SIZE ? 4 : 2;
const uint ROUND_ROWS = ROUND * THREADS_M;

shared vec4 fours[max(A_SIZE + B_SIZE, 16 * ROUND_ROWS * SUMS_PITCH)];

uint twist(const Side side, uint k) { return side.along_k ? k % (side.rows / 4) : 0; }
uint line_at(const Side side, uint k, uint point) { return side.first + (k * 16 + point) * (side.rows / 4); }

// Executes `statement` for each of the places (row, k) in a step that this thread brings, the i-th being `at`.
#define PLACES(side) ((side.rows * TILE_K + THREADS - 1) / THREADS)
#define FOR_EACH_PLACE(side, statement)                                                                     \
  UNROLL for (uint i = 0; i < PLACES(side); ++i) {                                                          \
    const uint index = i * THREADS + thread_id();                                                           \
    const uvec2 at =                                                                                        \
        side.along_k ? uvec2(index / TILE_K, index % TILE_K) : uvec2(index % side.rows, index / side.rows); \
    if (side.rows * TILE_K % THREADS == 0 || index < side.rows * TILE_K) statement;                         \
  }

void stage_points(const Side side, uvec2 at, mat4 points) {
  const uint first = line_at(side, at.y, 0) + (at.x / 4 ^ twist(side, at.y));
  UNROLL for (uint point = 0; point < 16; ++point)
    fours[first + point * (side.rows / 4)][at.x % 4] = points[point / 4][point % 4];
}

uint own_point() { return thread_id() / (THREADS_M * THREADS_N); }
uvec2 own_place() { return uvec2(thread_id() / THREADS_N % THREADS_M, thread_id() % THREADS_N); }

// The twist is split so that all but a few addresses differ by constants.
vec4 own_four(const Side side, uint thread, uint k, uint i) {
  const uint low = twist(side, k) % side.threads, high = twist(side, k) - low;
  return fours[line_at(side, 0, own_point()) + (thread ^ low) + (k * 16 * (side.rows / 4) + (i * side.threads ^ high))];
}

vec4 sums[PART_M][PART_N / 4];

void clear_sums() {
  UNROLL for (uint i = 0; i < PART_M * PART_N / 4; ++i)
    sums[i / (PART_N / 4)][i % (PART_N / 4)] = vec4(0);
}

void multiply() {
#if ROLLED
  [[dont_unroll]]
#else
  UNROLL_ON_GPU
#endif
  for (uint k = 0; k < TILE_K; ++k) {
    vec4 b[PART_N / 4];
    UNROLL for (uint j = 0; j < PART_N / 4; ++j)
      b[j] = own_four(B, own_place().y, k, j);
    UNROLL for (uint four = 0; four < PART_M / 4; ++four) {
      const vec4 a = own_four(A, own_place().x, k, four);
      UNROLL for (uint i = 0; i < PART_N; ++i)
        sums[4 * four + i % 4][i / 4] = fma(vec4(a[i % 4]), b[i / 4], sums[4 * four + i % 4][i / 4]);
    }
  }
}

// Brings the sixteen points of ROUND_ROWS rows together. Comparing `round` keeps the indices of `sums` constant.
void share_sums(uint round) {
  const uint first = (own_point() * ROUND_ROWS + own_place().x * ROUND) * SUMS_PITCH + own_place().y;
  barrier();
  UNROLL for (uint i = 0; i < PART_M; ++i) {
    if (i / ROUND != round) continue;
    UNROLL for (uint j = 0; j < PART_N / 4; ++j)
      fours[first + i % ROUND * SUMS_PITCH + j * THREADS_N] = sums[i][j];
  }
  barrier();
}

// Which row of the tile that is.
uint shared_row(uint round, uint row) {
  const uint i = round * ROUND + row % ROUND;
  return 4 * (row / ROUND + i / 4 * THREADS_M) + i % 4;
}

mat4 shared_sums(uint row, uint column) {
  mat4 points;
  UNROLL for (uint point = 0; point < 16; ++point)
    points[point / 4][point % 4] = fours[(point * ROUND_ROWS + row) * SUMS_PITCH + column / 4][column % 4];
  return points;
}
