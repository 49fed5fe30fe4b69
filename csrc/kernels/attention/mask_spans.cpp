#include "kernels/attention/mask_spans.h"

#include "backend/tensor.h"
#include "kernels/attention/problem.h"

namespace torch_vk::kernels {
namespace {

constexpr int64_t kBand = 32;  // Mirrors mask_spans.glsl.
constexpr int64_t kShortestSide = 256;

struct Arguments {
  AttentionOperand bias;
  Address spans;
  uint32_t heads;
  uint32_t rows;
  uint32_t columns;
  uint32_t unused = 0;
};

}  // namespace

at::Tensor find_mask_spans(const Attention& inputs, SpansOf rows) {
  static const Kernel kernel("attention_mask_spans", "attention/find_mask_spans.glsl");
  const int64_t queries = inputs.query.size(2), keys = inputs.key.size(2);
  if (!inputs.bias.defined() || std::min(queries, keys) < kShortestSide) return {};

  Launch launch(inputs.query.device());
  const bool transposed = rows == SpansOf::keys;
  const AttentionOperand bias = read_operand(launch, inputs.bias);
  const Grid grid{.x = ceil_div(transposed ? keys : queries, kBand),
                  .y = bias.strides[1] != 0 ? inputs.query.size(1) : 1,
                  .z = bias.strides[0] != 0 ? inputs.query.size(0) : 1};
  at::Tensor spans = empty({grid.z, grid.y, grid.x, 2}, inputs.query.options().dtype(at::kInt));
  Variant variant = attention_variant(inputs, launch.threads(), 0);
  variant.defines.emplace_back("TRANSPOSED", transposed);
  launch(kernel, variant, grid,
         Arguments{.bias = bias,
                   .spans = launch.write(spans),
                   .heads = to_uint(grid.y),
                   .rows = to_uint(transposed ? keys : queries),
                   .columns = to_uint(transposed ? queries : keys)});
  return spans;
}

}  // namespace torch_vk::kernels
