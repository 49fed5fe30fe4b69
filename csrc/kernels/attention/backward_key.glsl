// The gradients of the keys if OF_KEY, and of the values if OF_VALUE. A group owns a block of one head's keys, and
// sums over every query that uses them, in a fixed order. With P and dS as in backward_query.glsl:
//   dK = dS^T Q * scale,   dV = P^T dO
#if COOPERATIVE
#include "lib/cooperative.glsl"
#endif
#include "attention/problem.glsl"

struct Arguments {
  Problem shared_problem;
  Operand key_gradient;
  Operand value_gradient;
  Float32 deltas;
  uint64_t mask;
};
KERNEL_ARGUMENTS(Arguments);

#define TRANSPOSED 1
#define HELD (1 + OF_KEY)
#define SUMS (OF_KEY + OF_VALUE)
#define SUMMED_SLOT(sum) (1 - OF_KEY + (sum))
#include "attention/tiles.glsl"

// The shift and the delta of each query of the tile. Tiles alternate between two copies, which saves a barrier.
shared vec2 statistics[2][TILE];
const uint SHARES = (TILE + THREADS - 1) / THREADS;
vec2 fetched_statistics[SHARES];
uint copy = 0;

// This kernel has no use for the result, and gets its gradient in that place.
void fetch_tile(uint batch, uint head, uint first) {
  fetch(query_rows(problem.query, batch, head, problem.depth),
        query_rows(problem.result, batch, head, problem.value_depth), first);
  UNROLL for (uint i = 0; i < SHARES; ++i) {
    const uint64_t index =
        query_index(batch, head, min(first + (i * THREADS + thread_id()) % TILE, max(query_count, 1) - 1));
    fetched_statistics[i] = vec2(saved_logsumexp(index), OF_KEY != 0 ? load(args.deltas, index) : 0);
  }
}

// They can be read after the next barrier, which `commit` or `multiply` has.
void commit_statistics() {
  copy = 1 - copy;
  UNROLL for (uint i = 0; i < SHARES; ++i) {
    const uint column = i * THREADS + thread_id();
    if (column < TILE) statistics[copy][column] = fetched_statistics[i] * vec2(TO_BASE_TWO / SHIFT_TO_BASE_TWO, 1);
  }
}

vec2 statistics_of(uint c) { return statistics[copy][first_column() + column_offset(c)]; }

void add_tile(Place place) {
  float weights[ROWS][COLUMNS];
  multiply(0, weights);
  apply_masks(place, weights);
  FOR_EACH_SCORE(r, c) weights[r][c] = weight(weights[r][c], statistics_of(c).x);
#if OF_KEY
  float gradients[ROWS][COLUMNS];
  multiply(1, gradients);
#endif
  FOR_EACH_SCORE(r, c) {
    const bool kept = is_kept(place, r, c);
#if OF_KEY
    const float of_weight = kept ? gradients[r][c] * kept_scale() : 0;
    gradients[r][c] = through_changes(weights[r][c] * (of_weight - statistics_of(c).y), r, c);
#endif
    if (!kept) weights[r][c] = 0;
  }
#if OF_VALUE
  accumulate(SUMS - 1, weights);
#endif
#if OF_KEY
  accumulate(0, gradients);
#endif
}

void main() {
  source = resolve(problem.source);
  const uint batch = own_batch(problem.heads / problem.heads_per_key);
  const uint key_head = own_head(problem.heads / problem.heads_per_key);
  uint block;
  if (!find_block(args.mask, block)) return;
  const uint row = block * BLOCK;
  hold(0, key_rows(problem.key, batch, key_head, problem.depth), row);
#if OF_KEY
  hold(1, key_rows(problem.value, batch, key_head, problem.value_depth), row);
#endif
  UNROLL for (uint sum = 0; sum < SUMS; ++sum)
    clear_sums(sum);

  for (uint head = key_head * problem.heads_per_key; head < (key_head + 1) * problem.heads_per_key; ++head) {
    Place place = first_tile(batch, head, row, args.mask);
    fetch_tile(batch, head, place.column);
    for (; place.column < place.end; take_next_tile(place)) {
      commit_statistics();
      commit();
      fetch_tile(batch, head, next_column(place));
      add_tile(place);
    }
  }

  const Matrix keys = key_rows(args.key_gradient, batch, key_head, problem.depth);
  const Matrix values = key_rows(args.value_gradient, batch, key_head, problem.value_depth);
  FOR_EACH_ROW(r) {
    if (OF_KEY != 0) store_sums(0, r, problem.scale, keys, row);
    if (OF_VALUE != 0) store_sums(SUMS - 1, r, kept_scale(), values, row);
  }
}
