// Chooses the engine and the tile sizes of a pass of attention/tiles.glsl.
#pragma once

#include <optional>

#include "kernels/attention/attention.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

enum class AttentionPass : uint8_t { forward, query_gradient, key_gradient, value_gradient, key_and_value_gradient };

struct AttentionTiling {
  Variant variant;
  Grid grid;
};

// Call these within `tuning::guarded`.
AttentionTiling choose_tiling(const Attention& inputs, AttentionPass pass);
// For both gradients of the keys' side in one pass. Empty if two passes are faster: they compute the scores twice, but
// each has the registers for a better tiling.
std::optional<AttentionTiling> choose_fused_tiling(const Attention& inputs);

}  // namespace torch_vk::kernels
