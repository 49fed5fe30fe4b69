// Attention of a few queries, whose parallelism must come from the keys.
#pragma once

#include "kernels/attention/attention.h"

namespace torch_vk::kernels {

bool suits_decode(const Attention& inputs);

// Takes operands whose rows are dense, and aligned if `has_aligned_heads`.
void decode(const Attention& inputs, const AttentionResult& result);

}  // namespace torch_vk::kernels
