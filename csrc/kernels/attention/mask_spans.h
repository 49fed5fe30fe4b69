// Finds the part of a mask that hides nothing, so that attention can pass over the rest. Libraries hand over causal
// masks, sliding windows and padding in this form.
#pragma once

#include "kernels/attention/attention.h"

namespace torch_vk::kernels {

enum class SpansOf : uint8_t { queries, keys };

// For mask_spans.glsl to read. Undefined if there is no mask, or too small a one to pay for a dispatch.
at::Tensor find_mask_spans(const Attention& inputs, SpansOf rows);

}  // namespace torch_vk::kernels
