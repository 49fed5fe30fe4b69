// What the forward and backward kernels share. A group holds BLOCK rows of one or two matrices, and streams tiles of
// TILE rows of two others past them. The rows are queries and the tiles keys, or the reverse if TRANSPOSED.
// Its results are SUMS matrices of BLOCK x SLICE; a wider head takes several groups, which each compute the scores.
//
// An engine, on cooperative matrices or on plain registers, gives a thread these shares of the block:
//   ROWS rows                  first_row() + row_offset(r)
//   COLUMNS of a tile's scores first_column() + column_offset(c)
//   SUM_COLUMNS of the sums    first_sum_column() + sum_column_offset(c), adjacent in runs of RUN
// and these operations, where `slot` and `sum` are constants:
//   hold(slot, matrix, first)            takes rows of a matrix for the whole kernel; slots are below HELD
//   fetch(a, b, first), commit()         starts to read a tile of two matrices; makes them slots 0 and 1
//   multiply(slot, scores)               the held rows times the rows of the tile, both in `slot`
//   accumulate(sum, weights)             adds weights times the group's slice of the tile in SUMMED_SLOT(sum)
//   SUM(sum, r, c)                       one element of a sum
//   row_max(x), row_sum(x)               combine the threads that share a row
// The whole group calls each. A team of its threads holds the rows from team_begin() to team_end().
//
// A FRUGAL kernel is for few registers. It starts no load early, and branches where that lets the compiler work in
// place.
//
// The loops over tiles fetch one tile too many, and multiply tiles that a causal mask hides from a team. A branch
// around either stops the compiler from spreading the loads among the products, which costs up to a fifth of the speed.
const uint SLICES = DEPTH / SLICE;

uint slice_begin() { return group_id().x % SLICES * SLICE; }

#if COOPERATIVE
#include "attention/cooperative.glsl"
#else
#include "attention/plain.glsl"
#endif

#define problem args.shared_problem

#include "attention/walk.glsl"

#define FOR_EACH_ROW(r) UNROLL for (uint r = 0; r < ROWS; ++r)
#define FOR_EACH_SCORE(r, c) FOR_EACH_ROW(r) UNROLL for (uint c = 0; c < COLUMNS; ++c)

uvec2 thread_corner(Place place) {
  return as_query_and_key(uvec2(place.row + first_row(), place.column + first_column()));
}
uvec2 score_offset(uint r, uint c) { return as_query_and_key(uvec2(row_offset(r), column_offset(c))); }

// Counts over all batches and heads.
uint64_t query_index(uint batch, uint head, uint query) {
  return (uint64_t(batch) * problem.heads + head) * problem.queries + (first_query + query);
}

#if MASK == BLOCKS

#if HAS_SLOPE
float slopes[ROWS][COLUMNS];
#endif

// An index out of range counts only where its score is visible.
void apply_functions(Place place, inout float scores[ROWS][COLUMNS]) {
  const uint64_t captures = place.mask + FLEX_BYTES;
  const ivec2 head = ivec2(place.batch, place.head);
  const uvec2 corner = thread_corner(place), last = uvec2(problem.queries, problem.keys) - 1;
  bool failed = false;
#if CHANGES_SCORES
  FOR_EACH_SCORE(r, c) {
    const ivec2 at = ivec2(min(corner + score_offset(r, c), last));
    strayed = false;
#if HAS_SLOPE
    slopes[r][c] = score_slope(captures, scores[r][c], head.x, head.y, at.x, at.y);
#endif
    scores[r][c] = changed_score(captures, scores[r][c], head.x, head.y, at.x, at.y);
    if (strayed) failed = failed || !place.partial || is_visible(captures, head.x, head.y, at.x, at.y);
  }
#endif
  strayed = false;
  if (place.partial) {
    FOR_EACH_SCORE(r, c) {
      const ivec2 at = ivec2(min(corner + score_offset(r, c), last));
      if (!is_visible(captures, head.x, head.y, at.x, at.y)) scores[r][c] = -UNBOUNDED;
    }
  }
  if (failed || strayed) report_failure(Flex(place.mask).bounds);
}

// FlexAttention keeps `logsumexp` in base two, and as minus infinity for a row that sees nothing.
float saved_logsumexp(uint64_t index) { return shift_for(load(problem.logsumexp, index)) / TO_BASE_TWO; }

void save_statistics(Place place, uint64_t index, float shift, float total) {
  store(problem.logsumexp, index, total == 0 ? -UNBOUNDED : logsumexp_of(shift, total) * TO_BASE_TWO);
  store(Flex(place.mask).row_extras, index, shift * TO_BASE_TWO);
}

#else

#define HAS_SLOPE 0
float saved_logsumexp(uint64_t index) { return load(problem.logsumexp, index); }

void save_statistics(Place place, uint64_t index, float shift, float total) {
  store(problem.logsumexp, index, logsumexp_of(shift, total));
}

#endif

// From the gradient of a score to that of its product, less the scale. A hidden score's slope may be anything.
float through_changes(float gradient, uint r, uint c) {
#if HAS_SLOPE
  return gradient == 0 ? 0 : gradient * slopes[r][c];
#else
  return gradient;
#endif
}

// Turns products into scores. Unless SCALES_FIRST, it leaves the scale to `weight`, which applies it for nothing.
void apply_masks(Place place, inout float scores[ROWS][COLUMNS]) {
  const uvec2 corner = thread_corner(place);
  const uvec2 ends = uvec2(query_count, key_count);
#if SCALES_FIRST
  FOR_EACH_SCORE(r, c) scores[r][c] *= problem.scale;
#endif
#if HAS_BIAS
  FOR_EACH_SCORE(r, c) {
    const uvec2 at = min(corner + score_offset(r, c), ends - 1);
    scores[r][c] += bias_at(problem.bias, place.batch, place.head, at.x, at.y);
  }
#elif MASK == BLOCKS
  apply_functions(place, scores);
#endif
  // Results for rows past the end are dropped, so only columns need a check.
  const uint end = TRANSPOSED != 0 ? ends.x : ends.y;
  const bool crosses_diagonal =
      TRANSPOSED != 0 ? place.column < place.row + team_end() : place.column + TILE > place.row + team_begin();
  if (place.column + TILE > end || (CAUSAL != 0 && crosses_diagonal)) {
    FOR_EACH_SCORE(r, c) {
      const uvec2 at = corner + score_offset(r, c);
      if ((TRANSPOSED != 0 ? at.x : at.y) >= end || (CAUSAL != 0 && at.y > at.x)) scores[r][c] = -UNBOUNDED;
    }
  }
}

// Shifts are in the units of `in_shift_units(score)`, and `weight` is exp(score - shift). A mask may hold the
// lowest float, which would overflow in base two, so scores that have one subtract first.
#if SCALES_FIRST
const float SHIFT_TO_BASE_TWO = TO_BASE_TWO;
float in_shift_units(float score) { return score; }
float weight(float score, float shift) { return exp2((score - shift) * TO_BASE_TWO); }
#else
const float SHIFT_TO_BASE_TWO = 1;
float in_shift_units(float score) { return score * (problem.scale * TO_BASE_TWO); }
float weight(float score, float shift) { return exp2(fma(score, problem.scale * TO_BASE_TWO, -shift)); }
#endif

Philox source;  // Each kernel resolves its argument once.

// Whether dropout spares a weight. One block of Philox serves two queries and two keys, each pair eight apart.
// Threads mostly hold such pairs, so the compiler finds four equal calls and makes one.
bool is_kept(Place place, uint r, uint c) {
  if (HAS_DROPOUT == 0) return true;
  const uvec2 corner = thread_corner(place);
  const uvec2 offset = score_offset(r, c);
  const uvec2 pair = (corner & ~8u) + (offset & ~8u);
  const uvec2 second = (corner | offset) & 8u;
  const uvec4 bits = random_bits(source, query_index(place.batch, place.head, pair.x) * problem.keys + pair.y);
  const uvec2 of_query = second.x != 0 ? bits.zw : bits.xy;
  return (second.y != 0 ? of_query.y : of_query.x) >> 1 >= uint(problem.dropout * 2147483648.0);
}

float kept_scale() { return HAS_DROPOUT != 0 ? reciprocal_or_zero(1 - problem.dropout) : 1; }

void store_sums(const uint sum, const uint r, float factor, Matrix target, uint row) {
  UNROLL for (uint c = 0; c < SUM_COLUMNS; c += RUN) {
    float run[RUN];
    UNROLL for (uint j = 0; j < RUN; ++j)
      run[j] = SUM(sum, r, c + j) * factor;
    store_run(target, row + first_row() + row_offset(r), slice_begin() + first_sum_column() + sum_column_offset(c),
              run);
  }
}
