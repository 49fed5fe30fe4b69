// The choice among a product's tilings.
#pragma once

#include "kernels/product/tiles.h"

namespace torch_vk::kernels {

// The candidate that the cost model expects to be the fastest. It times nothing, so the order of sums, and with it the
// result, is the same in every run.
Tiling choose_tiling(const Capabilities& capabilities, const Product& product);

// Makes this thread's products take their candidate number `index`, counting round, or with none choose again.
// Returns the most candidates that a product has had since the last call.
size_t force_candidate(std::optional<size_t> index);

}  // namespace torch_vk::kernels
