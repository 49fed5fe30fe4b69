// Chooses the engine and the tile sizes of a pass of attention/tiles.glsl.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

enum class AttentionPass : uint8_t { forward, query_gradient, key_gradient, value_gradient, key_and_value_gradient };

struct AttentionTiling {
  // For a tensor whose positions the groups own.
  Grid grid(const at::Tensor& held) const {
    return {ceil_div(held.size(2), block) * slices, held.size(1), held.size(0)};
  }

  Variant variant;
  int block;
  int slices;
};

AttentionTiling choose_tiling(const Attention& inputs, AttentionPass pass);

// Whether a thread has the registers for the sums of both gradients. Two passes compute the scores twice.
bool fuses_key_and_value_gradients(const Attention& inputs);

}  // namespace torch_vk::kernels
