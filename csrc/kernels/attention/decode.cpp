#include "kernels/attention/decode.h"

#include <bit>

#include "backend/tensor.h"
#include "kernels/attention/problem.h"

namespace torch_vk::kernels {
namespace {

constexpr uint32_t kThreads = 128;
// That a team loads at once: enough bytes in flight, against registers.
constexpr int kKeys = 4;
// That share one reading of a long cache, against registers.
constexpr int kPackedQueries = 4;
// Up to this many, a block of the tiled kernel would be mostly padding.
constexpr int64_t kMostQueries = 8;
// A group takes at least this many steps, which cost about as much as the dispatch that merges spans.
constexpr int64_t kShortestSpanSteps = 4;
constexpr int64_t kGroupsPerUnit = 4;

struct DecodeArguments {
  AttentionProblem problem;
  Address partials;
  uint32_t spans;
  uint32_t span_keys;
};

}  // namespace

bool suits_decode(const Attention& inputs) { return inputs.query.size(2) <= kMostQueries && inputs.dropout == 0; }

void decode(const Attention& inputs, const AttentionResult& result) {
  static const Kernel kernel("attention_decode", "attention/decode.glsl");
  static const Kernel merge("attention_decode_merge", "attention/decode_merge.glsl");
  Launch launch(inputs.query.device());
  const int64_t batch = inputs.query.size(0), heads = inputs.query.size(1), queries = inputs.query.size(2);
  const int64_t key_heads = inputs.key.size(1), keys = inputs.key.size(2);

  const int depth = static_cast<int>(std::max<uint64_t>(std::bit_ceil<uint64_t>(largest_head_size(inputs)), 32));
  const int64_t step_keys = int64_t{kKeys} * kThreads * 16 / (depth * inputs.query.element_size());
  const int64_t steps = ceil_div(keys, step_keys);
  const int64_t wanted_groups = kGroupsPerUnit * launch.capabilities().compute_units;
  const int64_t most_spans = std::clamp<int64_t>(steps / kShortestSpanSteps, 1, kThreads);
  // While the device has idle units, a group for each query finishes sooner, and caches serve the repeated reads.
  const int64_t sharing = heads / key_heads * queries;
  const int packed = sharing > 1 && batch * heads * queries * most_spans > wanted_groups ? kPackedQueries : 1;
  const int64_t packs = ceil_div(sharing, packed);
  const int64_t span_steps = ceil_div(steps, std::min(most_spans, ceil_div(wanted_groups, batch * key_heads * packs)));
  const int64_t spans = ceil_div(steps, span_steps);

  at::Tensor partials;
  if (spans > 1)
    partials = empty({batch * heads * queries, spans, inputs.value.size(3) + 2}, result.logsumexp.options());
  const auto arguments = [&] {
    return DecodeArguments{.problem = attention_problem(launch, inputs, write_operand(launch, result.output),
                                                        launch.write(result.logsumexp)),
                           .partials = launch.write(partials),
                           .spans = to_uint(spans),
                           .span_keys = to_uint(span_steps * step_keys)};
  };
  Variant variant = attention_variant(inputs, kThreads, depth);
  variant.defines.append({{"KEYS", kKeys}, {"QUERIES", packed}, {"SPLIT", spans > 1}});
  launch(kernel, variant, {packs * spans, key_heads, batch}, arguments());
  if (spans > 1) launch(merge, attention_variant(inputs, kThreads, depth), {queries, heads, batch}, arguments());
}

}  // namespace torch_vk::kernels
