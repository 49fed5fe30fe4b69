#include "kernels/attention/masks.h"

#include "backend/tensor.h"
#include "kernels/attention/problem.h"
#include "kernels/launch/custom.h"

namespace torch_vk::kernels {
namespace {

constexpr int64_t kBand = 32;  // Mirrors mask_spans.glsl.
constexpr int64_t kShortestSide = 256;

struct SpanArguments {
  AttentionOperand bias;
  Address spans;
  uint32_t heads;
  uint32_t rows;
  uint32_t columns;
  uint32_t unused = 0;
};

struct ListArguments {
  ListArguments(Launch& launch, const BlockLists& lists, bool used)
      : counts(launch.read(lists.counts)),
        blocks(launch.read(lists.blocks)),
        batches(to_uint(lists.counts.size(0))),
        heads(to_uint(lists.counts.size(1))),
        rows(to_uint(lists.counts.size(2))),
        capacity(used ? to_uint(lists.blocks.size(3)) : 0) {}

  Address counts, blocks;
  uint32_t batches, heads, rows, capacity;
};

struct FlexArguments {
  ListArguments partial, full;
  Address row_extras;
  Bounds bounds;
  uint32_t block_rows, block_columns;
};
static_assert(sizeof(FlexArguments) == 96);

at::Tensor find_spans(const Attention& inputs, RowsAre rows) {
  static const Kernel kernel("attention_mask_spans", "attention/find_mask_spans.glsl");
  const int64_t queries = inputs.query.size(2), keys = inputs.key.size(2);
  if (!inputs.bias.defined() || std::min(queries, keys) < kShortestSide) return {};

  Launch launch(inputs.query.device());
  const bool transposed = rows == RowsAre::keys;
  const AttentionOperand bias = read_operand(launch, inputs.bias);
  const Grid grid{.x = ceil_div(transposed ? keys : queries, kBand),
                  .y = bias.strides[1] != 0 ? inputs.query.size(1) : 1,
                  .z = bias.strides[0] != 0 ? inputs.query.size(0) : 1};
  at::Tensor spans = empty({grid.z, grid.y, grid.x, 2}, inputs.query.options().dtype(at::kInt));
  Variant variant = attention_variant(inputs, launch.threads(), 0);
  variant.defines.emplace_back("TRANSPOSED", transposed);
  launch(kernel, variant, grid,
         SpanArguments{.bias = bias,
                       .spans = launch.write(spans),
                       .heads = to_uint(grid.y),
                       .rows = to_uint(transposed ? keys : queries),
                       .columns = to_uint(transposed ? queries : keys)});
  return spans;
}

}  // namespace

TileMask::TileMask(const Attention& inputs, RowsAre rows) : rows_(rows), flex_(inputs.flex) {
  if (flex_ != nullptr) {
    kind_ = Kind::blocks;
  } else if (inputs.sequences) {
    kind_ = Kind::sequences;
    table_ = inputs.sequences->table;
  } else {
    table_ = find_spans(inputs, rows);
    kind_ = table_.defined() ? Kind::spans : Kind::none;
  }
}

Address TileMask::bind(Launch& launch, Variant& variant, Address row_extras) const {
  variant.defines.emplace_back("MASK", kind_);
  return kind_ == Kind::blocks ? bind_flex(launch, variant, row_extras) : launch.read(table_);
}

Address TileMask::bind_flex(Launch& launch, Variant& variant, Address row_extras) const {
  const bool by_queries = rows_ == RowsAre::queries;
  const BlockMask& mask = by_queries ? flex_->by_queries : flex_->by_keys;
  const bool has_full = mask.full.counts.defined();
  const Bounds bounds = launch.bounds(
      "flex_attention: an index is out of range, in score_mod, in mask_mod or in the BlockMask's lists of blocks");
  ArgumentPack arguments;
  arguments.add(FlexArguments{.partial = {launch, mask.partial, true},
                              .full = {launch, has_full ? mask.full : mask.partial, has_full},
                              .row_extras = row_extras,
                              .bounds = bounds,
                              .block_rows = to_uint(by_queries ? flex_->query_block : flex_->key_block),
                              .block_columns = to_uint(by_queries ? flex_->key_block : flex_->query_block)});
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& capture : flex_->captures) {
    if (capture.isTensor()) {
      arguments.add(declare_storage(launch, tensors.emplace_back(capture.toTensor()), /*written=*/false));
    } else {
      arguments.add(capture.toInt());
    }
  }

  launch.keep(flex_->functions);
  variant.defines.append({{"Int32", at::kInt}, {"LARGE", needs_large_indices(flex_->positions, tensors)}});
  for (const auto& [name, dtype] : flex_->functions->pointer_types) variant.defines.emplace_back(name.c_str(), dtype);
  return launch.table(arguments.bytes());
}

}  // namespace torch_vk::kernels
