// Chooses how a product is cut into groups, from its sizes and the device's limits.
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
  int64_t splits = 1;  // Groups that share one output tile, each summing a part of the inner dimension.
  uint32_t threads_per_output = 1;
};

// The shape of the device's cooperative matrices for `dtype`, if it has them.
runtime::MatrixShape matrix_shape(const Capabilities& capabilities, c10::ScalarType dtype);

Tiling choose_tiling(const Capabilities& capabilities, const Product& product);

}  // namespace torch_vk::kernels
