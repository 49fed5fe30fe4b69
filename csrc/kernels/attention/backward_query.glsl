// The gradient of the queries, and of the mask if BIAS_GRADIENT. A group owns a block of one head's queries, and
// recomputes their weights P from `logsumexp`. With delta = rowsum(dO * O), which it also stores for backward_key.glsl:
//   dS = P * (dO V^T - delta),   dQ = dS K * scale
#if COOPERATIVE
#include "lib/cooperative.glsl"
#endif
#include "attention/problem.glsl"

struct Arguments {
  Problem shared_problem;
  Operand result_gradient;
  Operand query_gradient;
  Float32 deltas;
  // Its gradient for every score, contiguous, or else what `first_tile` takes. Two members would not fit the push
  // constants.
  uint64_t of_mask;
};
KERNEL_ARGUMENTS(Arguments);

#define TRANSPOSED 0
#define HELD 2
#define SUMS 1
#define SUMMED_SLOT(sum) 0
#include "attention/tiles.glsl"

// The thread's part of the dot product of one row of each matrix.
float partial_dot(Matrix a, Matrix b, uint row) {
  float total = 0;
  for (uint from = 0; from < DEPTH; from += SLICE) {
    UNROLL for (uint c = 0; c < SUM_COLUMNS; c += RUN) {
      float xs[RUN], ys[RUN];
      load_run(a, row, from + first_sum_column() + sum_column_offset(c), xs);
      load_run(b, row, from + first_sum_column() + sum_column_offset(c), ys);
      UNROLL for (uint j = 0; j < RUN; ++j)
        total += xs[j] * ys[j];
    }
  }
  return total;
}

void store_bias_gradient(Place place, float gradients[ROWS][COLUMNS]) {
  FOR_EACH_SCORE(r, c) {
    const uvec2 at = thread_corner(place) + score_offset(r, c);
    if (at.x < problem.queries && at.y < problem.keys) {
      store(Float32(args.of_mask), query_index(place.batch, place.head, at.x) * problem.keys + at.y, gradients[r][c]);
    }
  }
}

void main() {
  source = resolve(problem.source);
  uint block;
  if (!find_block(args.of_mask, block)) return;
  block = ceil_div(query_count, BLOCK) - 1 - block;
  Place place = first_tile(own_batch(problem.heads), own_head(problem.heads), block * BLOCK, args.of_mask);
  const uint key_head = place.head / problem.heads_per_key;
  const Matrix key = key_rows(problem.key, place.batch, key_head, problem.depth);
  const Matrix value = key_rows(problem.value, place.batch, key_head, problem.value_depth);
  const Matrix result = query_rows(problem.result, place.batch, place.head, problem.value_depth);
  const Matrix upstream = query_rows(args.result_gradient, place.batch, place.head, problem.value_depth);
  fetch(key, value, place.column);
  hold(0, query_rows(problem.query, place.batch, place.head, problem.depth), place.row);
  hold(1, upstream, place.row);

  float shifts[ROWS], deltas[ROWS];
  FOR_EACH_ROW(r) {
    const uint query = place.row + first_row() + row_offset(r);
    const uint64_t index = query_index(place.batch, place.head, min(query, query_count - 1));
    shifts[r] = saved_logsumexp(index) * (TO_BASE_TWO / SHIFT_TO_BASE_TWO);
    deltas[r] = partial_dot(upstream, result, query);
  }
  FOR_EACH_ROW(r) {
    const uint query = place.row + first_row() + row_offset(r);
    deltas[r] = row_sum(deltas[r]);
#if MASK == BLOCKS
    const uint64_t index = query_index(place.batch, place.head, min(query, query_count - 1));
    deltas[r] -= load(Flex(place.mask).row_extras, index) * TO_BASE_TWO;
#endif
    if (slice_begin() == 0 && first_column() == 0 && query < query_count) {
      store(args.deltas, query_index(place.batch, place.head, query), deltas[r]);
    }
  }

  clear_sums(0);
  for (; place.column < place.end; take_next_tile(place)) {
    commit();
    fetch(key, value, next_column(place));

    float scores[ROWS][COLUMNS], gradients[ROWS][COLUMNS];
    multiply(0, scores);
    apply_masks(place, scores);
    multiply(1, gradients);
    FOR_EACH_SCORE(r, c) {
      const float of_weight = is_kept(place, r, c) ? gradients[r][c] * kept_scale() : 0;
      gradients[r][c] = through_changes(weight(scores[r][c], shifts[r]) * (of_weight - deltas[r]), r, c);
    }
    if (BIAS_GRADIENT != 0 && slice_begin() == 0) store_bias_gradient(place, gradients);
    accumulate(0, gradients);
  }

  const Matrix target = query_rows(args.query_gradient, place.batch, place.head, problem.depth);
  FOR_EACH_ROW(r) store_sums(0, r, problem.scale, target, place.row);
}
