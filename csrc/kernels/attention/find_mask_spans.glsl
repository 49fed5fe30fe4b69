// Writes the spans of mask_spans.glsl. A group owns a band. Each thread walks along one row from either end, and stops
// at the first visible entry, so the time goes with the area that attention will be spared.
#include "attention/problem.glsl"
// Needs `Operand`.
#include "attention/mask_spans.glsl"
#include "lib/group.glsl"

struct Arguments {
  Operand bias;
  uint64_t spans;
  uint heads;
  uint rows;
  uint columns;
  uint unused;
};
KERNEL_ARGUMENTS(Arguments);

DEFINE_GROUP_REDUCE(group_min, uint, min)

const uint LANES = THREADS / BAND;  // That share a row.
const uint IN_FLIGHT = 8;

// How many hidden columns this thread passes before it meets a visible one.
uint hidden_margin(const bool from_end) {
  // Neighbouring threads take neighbouring keys.
  const uint lane = TRANSPOSED != 0 ? thread_id() / BAND : thread_id() % LANES;
  const uint in_band = TRANSPOSED != 0 ? thread_id() % BAND : thread_id() / LANES;
  const uint row = min(group_id().x * BAND + in_band, args.rows - 1);
  uint margin = args.columns;
  for (uint first = lane; first < margin; first += IN_FLIGHT * LANES) {
    UNROLL for (uint i = 0; i < IN_FLIGHT; ++i) {
      const uint passed = min(first + i * LANES, args.columns - 1);
      const uvec2 at = uvec2(row, from_end ? args.columns - 1 - passed : passed);
      const uvec2 query_and_key = TRANSPOSED != 0 ? at.yx : at;
      const float bias = bias_at(args.bias, group_id().z, group_id().y, query_and_key.x, query_and_key.y);
      if (floatBitsToUint(bias) != floatBitsToUint(-UNBOUNDED)) margin = min(margin, passed);
    }
  }
  return margin;
}

void main() {
  const uint first = group_min(hidden_margin(false), THREADS);
  const uint end = args.columns - group_min(hidden_margin(true), THREADS);
  if (thread_id() != 0) return;
  span_of(args.spans, args.bias, args.heads, args.rows, group_id().z, group_id().y, group_id().x).first_and_end =
      uvec2(first, end);
}
