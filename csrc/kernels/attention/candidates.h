// The tilings of attention/tiles.glsl that fit a device, with an estimate of what each costs. tiling.cpp chooses.
#pragma once

#include <vector>

#include "kernels/attention/matrix_layout.h"
#include "kernels/attention/tiling.h"

namespace torch_vk::kernels {

// All that the candidates depend on, besides the device.
struct AttentionKind {
  auto operator<=>(const AttentionKind&) const = default;

  // The matrices that a group holds, each giving a product with every tile, and the sums that it keeps.
  int products() const { return pass == AttentionPass::forward || pass == AttentionPass::value_gradient ? 1 : 2; }
  int sums() const { return pass == AttentionPass::key_and_value_gradient ? 2 : 1; }
  bool holds_keys() const { return pass != AttentionPass::forward && pass != AttentionPass::query_gradient; }

  // What masks and dropout add to a thread's registers, with `scores` of them in a tile.
  int mask_registers(int scores) const {
    return (holds_keys() ? 8 : 0) + (has_bias ? 4 + scores / 2 : 0) + (has_dropout ? 4 + scores / 2 : 0) +
           (has_slopes && products() == 2 ? scores : 0);
  }

  AttentionPass pass;
  c10::ScalarType dtype;
  int head_size;  // The larger one, rounded up to a multiple of 16.
  bool aligned;
  bool has_bias;
  bool has_dropout;
  bool has_slopes;  // Whether gradients go back through FlexAttention's function of the scores.
};

// The parameters of tiles.glsl, and of one of its engines.
struct AttentionTiles {
  enum class Holding : uint8_t { in_registers, in_shared_memory, in_place };  // Mirrors held_rows.glsl.

  int slices() const { return depth / slice; }

  bool cooperative;
  int threads;
  int subgroup_size;
  int depth;
  int block;
  int tile;
  int slice;
  bool frugal = false;

  int parts = 1;
  int stages = 1;
  Holding holding = Holding::in_registers;

  int lanes = 0;
  bool dots = false;

  // About the instructions that one score takes. Zero for a tiling that has been timed as the best.
  double cost = 0;
};

// Each is sorted by cost. Only the first can be empty.
std::vector<AttentionTiles> cooperative_candidates(const Capabilities& limits, const MatrixLayout& layout,
                                                   const AttentionKind& kind);
std::vector<AttentionTiles> plain_candidates(const Capabilities& limits, const AttentionKind& kind);

// The defaults of a device with this much room were timed, on an H100. Others follow the estimates of registers and of
// cost, which are fitted to what Mesa's compilers report.
inline bool takes_timed_defaults(const Capabilities& limits) {
  return limits.registers() >= 255 && limits.unit_shared_memory_bytes >= 96 << 10;
}

// What a cost grows by when a compute unit has too few subgroups to hide their waits behind each other.
inline double waiting_factor(const Capabilities& limits, const AttentionTiles& tiles, int registers, int shared_bytes) {
  const int size = tiles.subgroup_size != 0 ? tiles.subgroup_size : 32;
  const int groups = std::min(static_cast<int>(limits.unit_registers) / (registers * tiles.threads),
                              static_cast<int>(limits.unit_shared_memory_bytes) / shared_bytes);
  // A lone group also idles at each of its barriers.
  return (1 + 4.0 * size / (std::max(groups, 1) * tiles.threads)) * (groups > 1 ? 1 : 1.15);
}

}  // namespace torch_vk::kernels
