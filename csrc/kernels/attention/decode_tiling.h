// Chooses how the groups of attention/decode.glsl divide the keys, and how their threads divide a head.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

constexpr uint32_t kDecodeThreads = 128;

struct DecodeTiling {
  int depth;
  int vectors;  // Of a head, that a thread holds.
  int keys;     // That a team loads at once: enough bytes in flight, against registers.
  int queries;  // That share one reading of a long cache, against registers.
  int64_t packs = 1;
  int64_t spans = 1;
  int64_t span_keys = 0;
};

// Call it within `tuning::guarded`.
DecodeTiling choose_decode_tiling(const Attention& inputs);

}  // namespace torch_vk::kernels
