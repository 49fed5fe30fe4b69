// softmax(Q K^T * scale + mask) V, without ever holding all scores (Dao, 2023). A group owns a block of one head's
// queries, and keeps for each the largest score so far, the sum of weights relative to it, and the weighted values.
#if COOPERATIVE
#include "lib/cooperative.glsl"
#endif
#include "attention/problem.glsl"

struct Arguments {
  Problem shared_problem;
  uint64_t saved_source;  // For the backward pass, if HAS_DROPOUT.
  uint64_t mask;
};
KERNEL_ARGUMENTS(Arguments);

#define TRANSPOSED 0
#define HELD 1
#define SUMS 1
#define SUMMED_SLOT(sum) 1
#include "attention/tiles.glsl"

void main() {
  source = resolve(problem.source);
  if (HAS_DROPOUT != 0 && group_id() == uvec3(0) && thread_id() == 0) save(source, args.saved_source);
  uint block;
  if (!find_block(args.mask, block)) return;
  // Under a causal mask the last queries take longest, so they start first.
  block = ceil_div(query_count, BLOCK) - 1 - block;
  Place place = first_tile(own_batch(problem.heads), own_head(problem.heads), block * BLOCK, args.mask);
  const uint key_head = place.head / problem.heads_per_key;
  const Matrix key = key_rows(problem.key, place.batch, key_head, problem.depth);
  const Matrix value = key_rows(problem.value, place.batch, key_head, problem.value_depth);
  fetch(key, value, place.column);
  hold(0, query_rows(problem.query, place.batch, place.head, problem.depth), place.row);

  clear_sums(0);
  float largest[ROWS], totals[ROWS];  // Totals are of the thread's own columns.
  FOR_EACH_ROW(r) {
    largest[r] = -UNBOUNDED;
    totals[r] = 0;
  }

  for (; place.column < place.end; take_next_tile(place)) {
    commit();
    fetch(key, value, next_column(place));

    float scores[ROWS][COLUMNS];
    multiply(0, scores);
    apply_masks(place, scores);
    FOR_EACH_ROW(r) {
      float best = scores[r][0];
      UNROLL for (uint c = 1; c < COLUMNS; ++c)
        best = max(best, scores[r][c]);
      best = max(largest[r], in_shift_units(row_max(best)));
      const float shift = shift_for(best);
      const float decay = exp2((largest[r] - shift) * SHIFT_TO_BASE_TWO);
      largest[r] = best;
      totals[r] *= decay;
      if (FRUGAL == 0 || decay != 1) {
        UNROLL for (uint c = 0; c < SUM_COLUMNS; ++c)
          SUM(0, r, c) *= decay;
      }
      UNROLL for (uint c = 0; c < COLUMNS; ++c) {
        scores[r][c] = weight(scores[r][c], shift);
        totals[r] += scores[r][c];
        if (!is_kept(place, r, c)) scores[r][c] = 0;
      }
    }
    accumulate(0, scores);
  }

  const Matrix result = query_rows(problem.result, place.batch, place.head, problem.value_depth);
  FOR_EACH_ROW(r) {
    const float total = row_sum(totals[r]);
    store_sums(0, r, kept_scale() * reciprocal_or_zero(total), result, place.row);
    const uint query = place.row + first_row() + row_offset(r);
    if (slice_begin() == 0 && first_column() == 0 && query < query_count) {
      const float shift = largest[r] * (SHIFT_TO_BASE_TWO / TO_BASE_TWO);
      save_statistics(place, query_index(place.batch, place.head, query), shift, total);
    }
  }
}
