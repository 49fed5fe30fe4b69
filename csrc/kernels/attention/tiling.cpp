#include "kernels/attention/tiling.h"

#include <bit>

#include "kernels/attention/matrix_layout.h"
#include "kernels/attention/problem.h"

namespace torch_vk::kernels {
namespace {

using Pass = AttentionPass;

struct Tiles {
  uint32_t threads;
  int depth;
  int block;
  int tile;
  int slice;
  int stages = 1;
};

// Head sizes fall into these classes: 32, 64, 96, 128, 192, 256, 384 and 512.
int padded_depth(int64_t size) { return static_cast<int>(round_up(size, size <= 128 ? 32 : size <= 256 ? 64 : 128)); }

Tiles plain_tiles(const Capabilities& limits, int64_t head_size) {
  const int slice = head_size <= 32 ? 32 : head_size <= 64 ? 64 : 128;
  return {.threads = 128,
          .depth = static_cast<int>(round_up(head_size, slice)),
          .block = 64,
          .tile = limits.shared_memory_bytes >= 32 * 1024 ? 64 : 32,
          .slice = slice};
}

// In matrices. A taller stack reuses each load from shared memory, and a longer tile each barrier and rescaling;
// both cost registers, of which the held rows and the sums of a wide head leave few.
struct TeamShape {
  int teams;
  int stack;
  int length;
};

TeamShape team_shape(const Attention& inputs, Pass pass, int depth) {
  const bool has_spare_registers = pass == Pass::forward && !inputs.bias.defined() && inputs.dropout == 0;
  if (depth <= 64 && has_spare_registers) return {4, 2, 2};
  if (depth <= 96) return {4, 1, 2};
  if (depth <= 128) return {8, 1, 2};
  return {4, 1, 1};
}

std::optional<Tiles> cooperative_tiles(const Capabilities& limits, const MatrixLayout& layout, const Attention& inputs,
                                       Pass pass) {
  const int depth = padded_depth(largest_head_size(inputs));
  const TeamShape shape = team_shape(inputs, pass, depth);
  const int teams = std::min(shape.teams, static_cast<int>(limits.max_threads / limits.subgroup_size));
  // Dropout pairs positions within runs of sixteen, which a tile must not cut.
  constexpr int kShortestTile = 16;
  for (int tile = std::max(shape.length * layout.side, kShortestTile); tile >= kShortestTile; tile /= 2) {
    const int stage_bytes = 2 * tile * (depth + 8) * 2;
    const int other_bytes = 16 * tile + (layout.converts_in_registers ? 0 : teams * layout.side * layout.side * 2);
    const int stages = (static_cast<int>(limits.shared_memory_bytes) - other_bytes) / stage_bytes;
    if (stages == 0) continue;
    return Tiles{.threads = teams * limits.subgroup_size,
                 .depth = depth,
                 .block = teams * shape.stack * layout.side,
                 .tile = tile,
                 .slice = depth / static_cast<int>(ceil_div(depth, 128)),
                 .stages = std::min(stages, 2)};
  }
  return std::nullopt;
}

}  // namespace

AttentionTiling choose_tiling(const Attention& inputs, Pass pass) {
  const Capabilities& limits = capabilities(inputs.query.device());
  const std::optional<MatrixLayout>& layout = matrix_layout(inputs.query.device(), inputs.query.scalar_type());
  const std::optional<Tiles> cooperative =
      layout && has_aligned_heads(inputs) ? cooperative_tiles(limits, *layout, inputs, pass) : std::nullopt;
  const Tiles tiles = cooperative.value_or(plain_tiles(limits, largest_head_size(inputs)));

  Variant variant = attention_variant(inputs, tiles.threads, tiles.depth);
  variant.defines.append({{"COOPERATIVE", cooperative.has_value()},
                          {"BLOCK", tiles.block},
                          {"TILE", tiles.tile},
                          {"SLICE", tiles.slice},
                          {"STAGES", tiles.stages},
                          {"HAS_DROPOUT", inputs.dropout > 0},
                          {"SCALES_FIRST", !cooperative || inputs.bias.defined() || inputs.scale <= 0}});
  if (layout && cooperative) variant.defines.append(layout->defines.begin(), layout->defines.end());
  return {.variant = std::move(variant), .block = tiles.block, .slices = tiles.depth / tiles.slice};
}

bool fuses_key_and_value_gradients(const Attention& inputs) { return largest_head_size(inputs) <= 96; }

}  // namespace torch_vk::kernels
