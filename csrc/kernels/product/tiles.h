// The ways to cut a product into groups on a device, and the choice among them.
#pragma once

#include "kernels/product/product.h"

namespace torch_vk::kernels {

// Mirrors product.glsl.
enum class Engine : uint8_t { registers, cooperative, matvec, sum_splits };

struct Tile {
  int m, n, k;         // What a group multiplies in one step.
  int part_m, part_n;  // What a thread owns, or with cooperative matrices a subgroup.
  int stages;          // Copies of the tile in shared memory. The second saves a barrier a step.
  double speed;        // On a product that fills the device, beside the best tile of its engine.
};

struct Tiling {
  Engine engine;
  Tile tile;
  uint32_t threads;
  // What the kernel is compiled for, or zero for no subgroup operations. A pipeline can only have the device's size.
  uint32_t subgroup_size;
  int64_t splits = 1;  // Groups that share one output tile, each summing a part of the inner dimension.
  uint32_t threads_per_output = 1;
};

// The shape of the device's cooperative matrices for `dtype`, if it has them.
runtime::MatrixShape matrix_shape(const Capabilities& capabilities, c10::ScalarType dtype);

// Holds every tile of an engine with every split, without allocating.
using Tilings = c10::SmallVector<Tiling, 28>;

// The tilings that fit the device and are worth compiling for the product. There is always one.
Tilings candidates(const Capabilities& capabilities, const Product& product);

// The candidate that a cost model expects to be the fastest. It times nothing, so the order of sums, and with it the
// result, is the same in every run.
Tiling choose_tiling(const Capabilities& capabilities, const Product& product);

// Makes this thread's products take their candidate number `index`, counting round, or with none choose again.
// Returns the most candidates that a product has had since the last call.
size_t force_candidate(std::optional<size_t> index);

}  // namespace torch_vk::kernels
