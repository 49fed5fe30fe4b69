#include "kernels/attention/tiling.h"

#include <map>

#include "kernels/attention/candidates.h"
#include "kernels/attention/problem.h"
#include "kernels/tuning/choice.h"

namespace torch_vk::kernels {
namespace {

using Pass = AttentionPass;

AttentionKind kind_of(const Attention& inputs, Pass pass) {
  const bool changes_scores = inputs.flex != nullptr && inputs.flex->functions->changes_scores;
  return {.pass = pass,
          .dtype = inputs.query.scalar_type(),
          .head_size = static_cast<int>(round_up(largest_head_size(inputs), 16)),
          .aligned = has_aligned_heads(inputs),
          .has_bias = inputs.bias.defined() || changes_scores,
          .has_dropout = inputs.dropout > 0,
          .has_slopes = changes_scores};
}

tuning::Key key_of(const AttentionTiles& tiles) {
  return tuning::key_of(tiles.cooperative, tiles.threads, tiles.subgroup_size, tiles.block, tiles.tile, tiles.slice,
                        tiles.frugal, tiles.parts, tiles.stages, tiles.holding, tiles.lanes, tiles.dots);
}

// After those on matrices comes one plain tiling, for a driver that fails on them.
std::vector<AttentionTiles> list_candidates(c10::Device device, const AttentionKind& kind) {
  const Capabilities& limits = capabilities(device);
  std::vector<AttentionTiles> plain = plain_candidates(limits, kind);
  if (!kind.aligned) return plain;
  const std::optional<MatrixLayout>& layout = matrix_layout(device, kind.dtype);
  std::vector<AttentionTiles> found;
  if (layout) found = cooperative_candidates(limits, *layout, kind);
  if (found.empty()) return plain;
  found.push_back(plain.front());
  found.back().cost = std::max(plain.front().cost, 4 * found[found.size() - 2].cost + 1);
  return found;
}

const std::vector<AttentionTiles>& candidates_for(const Attention& inputs, const AttentionKind& kind) {
  thread_local std::map<std::pair<const Capabilities*, AttentionKind>, std::vector<AttentionTiles>> known;
  const std::pair key(&capabilities(inputs.query.device()), kind);
  const auto found = known.find(key);
  return found != known.end() ? found->second
                              : known.emplace(key, list_candidates(inputs.query.device(), kind)).first->second;
}

using Tilings = c10::SmallVector<AttentionTiles, 16>;

// A tile must lie within one block of FlexAttention's mask.
Tilings fitting_tilings(const Attention& inputs, const AttentionKind& kind) {
  const std::vector<AttentionTiles>& usual = candidates_for(inputs, kind);
  if (inputs.flex == nullptr) return {usual.begin(), usual.end()};
  const auto divides = [&](const AttentionTiles& tiles) {
    return inputs.flex->query_block % (kind.holds_keys() ? tiles.tile : tiles.block) == 0 &&
           inputs.flex->key_block % (kind.holds_keys() ? tiles.block : tiles.tile) == 0;
  };
  Tilings fitting;
  std::ranges::copy_if(usual, std::back_inserter(fitting), divides);
  if (fitting.empty())
    std::ranges::copy_if(plain_candidates(capabilities(inputs.query.device()), kind), std::back_inserter(fitting),
                         divides);
  return fitting;
}

// The tilings of one pass, priced for the sizes at hand.
class Offer {
 public:
  Offer(const Attention& inputs, Pass pass)
      : inputs_(inputs), kind_(kind_of(inputs, pass)), tilings_(fitting_tilings(inputs, kind_)) {
    const auto units = static_cast<double>(capabilities(inputs.query.device()).compute_units);
    const int64_t length =
        kind_.holds_keys() ? inputs.query.size(2) * (inputs.query.size(1) / inputs.key.size(1)) : inputs.key.size(2);
    for (const AttentionTiles& tiles : tilings_) {
      const Grid grid = grid_of(tiles);
      const int64_t groups = grid.x * grid.y * grid.z;
      const double per_group = tiles.cost / tiles.slices() * tiles.block * round_up(length, tiles.tile);
      candidates_.push_back({.key = key_of(tiles),
                             .cost = per_group * std::max(static_cast<double>(groups), units),
                             .groups = groups,
                             .length = length});
    }
  }

  const tuning::Candidate& cheapest() const {
    return *std::ranges::min_element(candidates_, {}, &tuning::Candidate::cost);
  }

  // One more candidate, for which `choose` gives nothing.
  void add(const tuning::Candidate& other) { candidates_.push_back(other); }

  std::optional<AttentionTiling> choose() const {
    const at::Tensor& query = inputs_.query;
    const tuning::Problem problem{
        .kind = tuning::key_of(tuning::Family::attention, kind_.pass, kind_.dtype, kind_.head_size, kind_.aligned),
        .traits = (inputs_.causal ? 1U : 0U) | (kind_.has_bias ? 2U : 0U) | (kind_.has_dropout ? 4U : 0U),
        .sizes = {query.size(0) * query.size(1), query.size(2), inputs_.key.size(2), largest_head_size(inputs_)}};
    const size_t index = tuning::choose(query.device(), problem, candidates_);
    if (index >= tilings_.size()) return std::nullopt;
    return AttentionTiling{.variant = variant_of(tilings_[index]), .grid = grid_of(tilings_[index])};
  }

 private:
  Grid grid_of(const AttentionTiles& tiles) const {
    const at::Tensor& held = kind_.holds_keys() ? inputs_.key : inputs_.query;
    const int64_t spare = inputs_.sequences ? inputs_.sequences->table.size(0) - 1 : 0;
    const int64_t blocks = ceil_div(held.size(2), tiles.block) + spare;
    const int64_t in_a_round = std::max<int64_t>(ceil_div(blocks, rounds()), 1);
    return {in_a_round * tiles.slices(), held.size(0) * held.size(1), ceil_div(blocks, in_a_round)};
  }

  // Under a mask that is causal, or may be, blocks differ in length. All heads' longest ones go in the first round, so
  // that the device does not end up waiting for a few of them. With more rounds, fewer groups share a head in the
  // cache.
  int rounds() const {
    return !inputs_.sequences && (inputs_.causal || inputs_.bias.defined() || inputs_.flex != nullptr) ? 4 : 1;
  }

  Variant variant_of(const AttentionTiles& tiles) const {
    Variant variant = attention_variant(inputs_, tiles.threads, tiles.depth);
    variant.subgroup_size = tiles.subgroup_size;
    variant.defines.append({{"COOPERATIVE", tiles.cooperative},
                            {"ROUNDS", rounds()},
                            {"BLOCK", tiles.block},
                            {"TILE", tiles.tile},
                            {"SLICE", tiles.slice},
                            {"FRUGAL", tiles.frugal},
                            {"HAS_DROPOUT", kind_.has_dropout},
                            {"SCALES_FIRST", !tiles.cooperative || kind_.has_bias || inputs_.scale <= 0}});
    if (!tiles.cooperative) {
      variant.defines.append({{"LANES", tiles.lanes}, {"DOTS", tiles.dots}});
    } else if (const auto& layout = matrix_layout(inputs_.query.device(), kind_.dtype)) {
      variant.defines.append({{"PARTS", tiles.parts}, {"STAGES", tiles.stages}, {"HOLDING", tiles.holding}});
      variant.defines.append(layout->defines.begin(), layout->defines.end());
    }
    return variant;
  }

  const Attention& inputs_;
  AttentionKind kind_;
  Tilings tilings_;
  tuning::Candidates candidates_;
};

}  // namespace

AttentionTiling choose_tiling(const Attention& inputs, Pass pass) {
  std::optional<AttentionTiling> tiling = Offer(inputs, pass).choose();
  TORCH_INTERNAL_ASSERT(tiling.has_value());
  return std::move(*tiling);
}

std::optional<AttentionTiling> choose_fused_tiling(const Attention& inputs) {
  const int64_t largest_timed_fusion = inputs.bias.defined() || inputs.flex != nullptr || inputs.dropout > 0 ? 96 : 128;
  Offer fused(inputs, Pass::key_and_value_gradient);
  tuning::Candidate apart = Offer(inputs, Pass::key_gradient).cheapest();
  apart.key = tuning::key_of(Pass::key_gradient, Pass::value_gradient);
  if (apart.cost > 0) {
    apart.cost += Offer(inputs, Pass::value_gradient).cheapest().cost;
  } else {
    apart.cost = largest_head_size(inputs) <= largest_timed_fusion ? 1 : -1;
  }
  fused.add(apart);
  return fused.choose();
}

}  // namespace torch_vk::kernels
