// A group owns a TILE_M x TILE_N tile of the output, and walks the inner dimension in steps of TILE_K. While it
// multiplies one step's operands from shared memory, the next step's are on their way into registers.
// An engine defines stage_a, stage_b, clear_sums, multiply and emit_sums.

// Where vector `index` of an operand's tile starts, as (m or n, k). Consecutive vectors are adjacent in memory.
uvec2 vector_position(uint index, const uint tile, const int along_k) {
  const uint per_line = (along_k != 0 ? TILE_K : tile) / VECTOR_WIDTH;
  const uvec2 position = uvec2(index / per_line, index % per_line * VECTOR_WIDTH);
  return along_k != 0 ? position : position.yx;
}

#if ENGINE == COOPERATIVE
#include "product/cooperative.glsl"
#else
#include "product/registers.glsl"
#endif

const uint A_TILE_VECTORS = TILE_M * TILE_K / VECTOR_WIDTH;
const uint B_TILE_VECTORS = TILE_N * TILE_K / VECTOR_WIDTH;
uvec4 next_a[(A_TILE_VECTORS + THREADS - 1) / THREADS];
BitsOfB next_b[(B_TILE_VECTORS + THREADS - 1) / THREADS];

// Executes `statement` for each of this thread's vectors, the i-th being at `position`. Adding a constant to the first
// vector's position, where that is right, lets the compiler share the index arithmetic.
#define FOR_EACH_VECTOR(VECTORS, TILE, ALONG_K, statement)                                              \
  UNROLL for (uint i = 0; i * THREADS < VECTORS; ++i) {                                                 \
    const uvec2 position =                                                                              \
        THREADS % ((ALONG_K != 0 ? TILE_K : TILE) / VECTOR_WIDTH) == 0                                  \
            ? vector_position(thread_id(), TILE, ALONG_K) + vector_position(i * THREADS, TILE, ALONG_K) \
            : vector_position(thread_id() + i * THREADS, TILE, ALONG_K);                                \
    if ((i + 1) * THREADS <= VECTORS || thread_id() + i * THREADS < VECTORS) statement;                 \
  }

void fetch(uvec2 corner, uint k) {
  FOR_EACH_VECTOR(A_TILE_VECTORS, TILE_M, A_ALONG_K, next_a[i] = load_a(corner.x + position.x, k + position.y));
  FOR_EACH_VECTOR(B_TILE_VECTORS, TILE_N, B_ALONG_K, next_b[i] = load_b(corner.y + position.x, k + position.y));
}

void stage_fetched(uint stage, uvec2 corner, uint k) {
  if (STAGES == 1) barrier();
  FOR_EACH_VECTOR(A_TILE_VECTORS, TILE_M, A_ALONG_K,
                  stage_a(stage, position, trim_a(next_a[i], corner.x + position.x, k + position.y)));
  FOR_EACH_VECTOR(B_TILE_VECTORS, TILE_N, B_ALONG_K,
                  stage_b(stage, position, decode_b(next_b[i], corner.y + position.x, k + position.y)));
  barrier();
}

// Tiles go down bands of a few rows, so that the groups running at one time share their operands in the cache.
uvec2 tile_corner() {
  const uint BAND = 16;
  const uint rows = ceil_div(args.product.m, TILE_M), columns = ceil_div(args.product.n, TILE_N);
  const uint first_row = group_id().x / (BAND * columns) * BAND;
  const uint index = group_id().x - first_row * columns;
  const uint height = min(BAND, rows - first_row);
  return uvec2((first_row + index % height) * TILE_M, index / height * TILE_N);
}

void main() {
  const uvec2 corner = tile_corner();
  const uint end = end_k();
  uint k = first_k();
  uint stage = 0;
  clear_sums();
  fetch(corner, k);
  // The last step stands apart: a branch around `fetch` would stop the compiler from spreading
  // the loads among the multiplications, which costs a fifth of the speed.
  for (; k + TILE_K < end; k += TILE_K) {
    stage_fetched(stage, corner, k);
    fetch(corner, k + TILE_K);
    multiply(stage);
    stage ^= STAGES - 1;
  }
  stage_fetched(stage, corner, k);
  multiply(stage);
  emit_sums(corner);
}
