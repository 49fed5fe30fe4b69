// Shrinks a tile until it suits a device's registers and shared memory.
#pragma once

#include "kernels/product/tiles.h"

namespace torch_vk::kernels {

// A thread with no more registers than this has none to spare for its compiler.
constexpr uint32_t kFewRegisters = 128;

// The threads that a compute unit needs to hide the latency of their loads.
uint32_t threads_to_fill_unit(const Capabilities& capabilities);

// Whether the device can run the tiling, and its compiler should find registers for it without spilling.
bool fits(const Tiling& tiling, const Product& product, const Capabilities& capabilities);

// Completes a tiling whose engine and tile are set. Where it would spill or leave a unit half empty, it gives up its
// second stage, takes shorter steps, and shares the tile among more threads, in that order. The result is the smallest
// form if none fits.
Tiling fit(Tiling tiling, const Product& product, const Capabilities& capabilities);

// How many values of a packed weight a thread decodes at once. Longer runs share their scales and take wider loads,
// but every thread should have one.
int64_t run_width(const Tiling& tiling, const Product& product);

}  // namespace torch_vk::kernels
