// The ways to cut a product into groups on a device, and what each should cost.
#pragma once

#include "kernels/product/product.h"

namespace torch_vk::kernels {

// No thread loops longer than this: rounding errors grow with a sum's length, and old lavapipe ends long loops.
constexpr int64_t kLongestSplit = 1 << 16;

// Mirrors product.glsl.
enum class Engine : uint8_t { registers, cooperative, matvec, sum_splits };

struct Tile {
  int m, n, k;         // What a group multiplies in one step.
  int part_m, part_n;  // What a thread owns, or with cooperative matrices a subgroup.
  int stages;          // Copies of the tile in shared memory. The second saves a barrier a step.
  double speed;        // On a product that fills the device, beside the best tile of its engine.
  int slices = 1;      // Subgroups that own the same part, and divide each step along k.
};

struct Tiling {
  Engine engine;
  Tile tile;
  uint32_t threads;
  // What the kernel is compiled for, or zero for no subgroup operations.
  uint32_t subgroup_size;
  int64_t splits = 1;               // Groups that share one output tile, each summing a part of the inner dimension.
  uint32_t threads_per_output = 1;  // Of the matrix-vector engine.
  runtime::MatrixShape matrix;      // Of the cooperative engine.
  int depth = 1;                    // The elements along k that the register engine multiplies in one dot product.
  bool rescaled = false;            // Whether bfloat16 runs on float16 matrices; see rescaled.glsl.
  bool rolled = false;              // Whether the loop over a step stays a loop, which takes fewer registers.
};

// The shape of the device's cooperative matrices for `dtype`, if it has them.
runtime::MatrixShape matrix_shape(const Capabilities& capabilities, c10::ScalarType dtype);

// Whether products of `dtype` are plain float32 arithmetic on this device.
bool multiplies_as_floats(const Capabilities& capabilities, c10::ScalarType dtype);

// Holds every tile of an engine with every split, in subgroups of one size, without allocating.
using Tilings = c10::SmallVector<Tiling, 40>;

// The tilings that fit the device and are worth compiling for the product. There is always one.
Tilings candidates(const Capabilities& capabilities, const Product& product);

// The least demanding tiling of all, with no splits.
Tiling plainest_tiling(const Capabilities& capabilities, const Product& product);

// In arbitrary units, which compare the tilings of one engine.
double estimate_time(const Tiling& tiling, const Product& product, const Capabilities& capabilities);

}  // namespace torch_vk::kernels
