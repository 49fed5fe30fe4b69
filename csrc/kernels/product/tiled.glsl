// A group owns a TILE_M x TILE_N tile of the output, and walks the inner dimension in steps of TILE_K. While it
// multiplies one step's operands from shared memory, the next step's are on their way into registers.
// An engine defines stage_a, stage_b, clear_sums, multiply and emit_sums.

// Unrolled, the loop over a step lets a compiler load operands early, which takes registers that a ROLLED tile lacks.
#if ROLLED
#define UNROLL_STEP [[dont_unroll]]
#else
#define UNROLL_STEP UNROLL_ON_GPU
#endif

// A dot product takes DEPTH neighbours along k. Where the vectors lie across k, a thread therefore moves a bundle of
// them, one for each of those neighbours.
#define BUNDLE(ALONG_K) (ALONG_K != 0 ? 1 : DEPTH)
#define BUNDLES(TILE, WIDTH, ALONG_K) (TILE * TILE_K / WIDTH / BUNDLE(ALONG_K))
#define VECTORS_PER_THREAD(TILE, WIDTH, ALONG_K) \
  ((BUNDLES(TILE, WIDTH, ALONG_K) + THREADS - 1) / THREADS * BUNDLE(ALONG_K))

// Where bundle `index` of an operand's tile starts, as (m or n, k). Consecutive ones are adjacent in memory.
uvec2 bundle_position(uint index, const uint tile, const uint width, const int along_k) {
  const uint per_line = (along_k != 0 ? TILE_K : tile) / width;
  const uvec2 position = uvec2(index / per_line * BUNDLE(along_k), index % per_line * width);
  return along_k != 0 ? position : position.yx;
}

#if ENGINE == COOPERATIVE
#include "product/cooperative.glsl"
#else
#include "product/registers.glsl"
#endif

const uint A_VECTORS = VECTORS_PER_THREAD(TILE_M, VECTOR_WIDTH, A_ALONG_K);
const uint B_VECTORS = VECTORS_PER_THREAD(TILE_N, B_WIDTH, B_ALONG_K);
uvec4 next_a[A_VECTORS];
BitsOfB next_b[B_VECTORS];

// Executes `statement` for each of this thread's vectors, the i-th being at `position`. Adding a constant to the first
// bundle's position, where that is right, lets the compiler share the index arithmetic.
// Mesa only unrolls a loop that compares its bare counter with a constant.
#define FOR_EACH_VECTOR(TILE, WIDTH, ALONG_K, statement)                                                         \
  UNROLL for (uint i = 0; i < VECTORS_PER_THREAD(TILE, WIDTH, ALONG_K); ++i) {                                   \
    const uint first = i / BUNDLE(ALONG_K) * THREADS;                                                            \
    uvec2 position =                                                                                             \
        THREADS % ((ALONG_K != 0 ? TILE_K : TILE) / WIDTH) == 0                                                  \
            ? bundle_position(thread_id(), TILE, WIDTH, ALONG_K) + bundle_position(first, TILE, WIDTH, ALONG_K)  \
            : bundle_position(thread_id() + first, TILE, WIDTH, ALONG_K);                                        \
    position.y += i % BUNDLE(ALONG_K);                                                                           \
    if (first + THREADS <= BUNDLES(TILE, WIDTH, ALONG_K) || thread_id() + first < BUNDLES(TILE, WIDTH, ALONG_K)) \
      statement;                                                                                                 \
  }
#define FOR_EACH_OF_A(statement) FOR_EACH_VECTOR(TILE_M, VECTOR_WIDTH, A_ALONG_K, statement)
#define FOR_EACH_OF_B(statement) FOR_EACH_VECTOR(TILE_N, B_WIDTH, B_ALONG_K, statement)

void fetch(uvec2 corner, uint k) {
  FOR_EACH_OF_A(next_a[i] = load_a(corner.x + position.x, k + position.y));
  FOR_EACH_OF_B(next_b[i] = load_b(corner.y + position.x, k + position.y));
}

#if ENGINE == COOPERATIVE && RESCALED
#include "product/rescaled.glsl"
#else

void stage_values_of_b(uint stage, uint i, uvec2 position, ValuesOfB values) {
  UNROLL for (uint j = 0; j < B_WIDTH; j += VECTOR_WIDTH)
    stage_b(stage, i, position + (B_ALONG_K != 0 ? uvec2(0, j) : uvec2(j, 0)), vector_from_b(values, j));
}

void stage_fetched(uint stage, uvec2 corner, uint k) {
  if (STAGES == 1) barrier();
  FOR_EACH_OF_A(stage_a(stage, i, position, trim_a(next_a[i], corner.x + position.x, k + position.y)));
  FOR_EACH_OF_B(stage_values_of_b(stage, i, position, trim_b(next_b[i], corner.y + position.x, k + position.y)));
  barrier();
}

void sum_steps(uvec2 corner, uint k, uint end) {
  uint stage = 0;
  clear_sums();
  fetch(corner, k);
  prepare_b();
  // A branch around `fetch` would stop the compiler from spreading the loads among the multiplications, which costs a
  // fifth of the speed. So the last step stands apart, or else fetches past the end, which loads nothing. That compiles
  // a third faster, but slows the engine on registers, and a packed weight's decoder does not check the end.
#if ENGINE == COOPERATIVE && !defined(PACKED_WIDTH)
  do {
    stage_fetched(stage, corner, k);
    k += TILE_K;
    fetch(corner, k < end ? k : ceil_div(args.product.k, TILE_K) * TILE_K);
    multiply(stage);
    stage ^= STAGES - 1;
  } while (k < end);
#else
  for (; k + TILE_K < end; k += TILE_K) {
    stage_fetched(stage, corner, k);
    fetch(corner, k + TILE_K);
    multiply(stage);
    stage ^= STAGES - 1;
  }
  stage_fetched(stage, corner, k);
  multiply(stage);
#endif
}

#endif

// Tiles go down bands of a few rows, so that the groups running at one time share their operands in the cache.
uvec2 tile_corner(uint tile) {
  const uint BAND = 16;
  const uint rows = ceil_div(args.product.m, TILE_M), columns = ceil_div(args.product.n, TILE_N);
  const uint first_row = tile / (BAND * columns) * BAND;
  const uint index = tile - first_row * columns;
  const uint height = min(BAND, rows - first_row);
  return uvec2((first_row + index % height) * TILE_M, index / height * TILE_N);
}

void compute_tile(uint tile) {
  uvec2 corner = tile_corner(tile);
  if (!place_tile(corner)) return;
  sum_steps(corner, first_k(), end_k());
  emit_sums(corner);
}

uint tile_count(uint height, uint width) { return ceil_div(args.product.m, height) * ceil_div(args.product.n, width); }

// A stand-in runs on the grid of another tile.
void main() {
#ifdef GRID_TILE_M
  for (uint tile = group_id().x; tile < tile_count(TILE_M, TILE_N); tile += tile_count(GRID_TILE_M, GRID_TILE_N)) {
    barrier();
    compute_tile(tile);
  }
#else
  compute_tile(group_id().x);
#endif
}
