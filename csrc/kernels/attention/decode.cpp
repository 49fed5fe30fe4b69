#include "kernels/attention/decode.h"

#include "backend/tensor.h"
#include "kernels/attention/decode_tiling.h"
#include "kernels/attention/problem.h"

namespace torch_vk::kernels {
namespace {

// Up to this many, a block of the tiled kernel would be mostly padding.
constexpr int64_t kMostQueries = 8;

struct DecodeArguments {
  AttentionProblem problem;
  Address partials;
  uint32_t spans;
  uint32_t span_keys;
};

}  // namespace

bool suits_decode(const Attention& inputs) {
  return inputs.query.size(2) <= kMostQueries && inputs.dropout == 0 && !inputs.sequences && inputs.flex == nullptr;
}

void decode(const Attention& inputs, const AttentionResult& result) {
  static const Kernel kernel("attention_decode", "attention/decode.glsl");
  static const Kernel merge("attention_decode_merge", "attention/decode_merge.glsl");
  Launch launch(inputs.query.device());
  const int64_t batch = inputs.query.size(0), heads = inputs.query.size(1), queries = inputs.query.size(2);
  const DecodeTiling tiling = choose_decode_tiling(inputs);
  const int64_t spans = tiling.spans;

  at::Tensor partials;
  if (spans > 1)
    partials = empty({batch * heads * queries, spans, inputs.value.size(3) + 2}, result.logsumexp.options());
  const auto arguments = [&] {
    return DecodeArguments{.problem = attention_problem(launch, inputs, write_operand(launch, result.output),
                                                        launch.write(result.logsumexp)),
                           .partials = launch.write(partials),
                           .spans = to_uint(spans),
                           .span_keys = to_uint(tiling.span_keys)};
  };
  Variant variant = attention_variant(inputs, kDecodeThreads, tiling.depth);
  variant.defines.append(
      {{"VECTORS", tiling.vectors}, {"KEYS", tiling.keys}, {"QUERIES", tiling.queries}, {"SPLIT", spans > 1}});
  launch(kernel, variant, {tiling.packs * spans, inputs.key.size(1), batch}, arguments());
  if (spans > 1)
    launch(merge, attention_variant(inputs, kDecodeThreads, tiling.depth), {queries, heads, batch}, arguments());
}

}  // namespace torch_vk::kernels
