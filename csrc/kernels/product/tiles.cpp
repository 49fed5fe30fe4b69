#include "kernels/product/tiles.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/product/matvec.h"

namespace torch_vk::kernels {
namespace {

// Speeds were measured on an H100. In each table the first tile fits any device, and serves the products too small to
// be worth another compile.
constexpr Tile kRegisterTiles[] = {
    {.m = 32, .n = 32, .k = 32, .part_m = 4, .part_n = 4, .stages = 1, .speed = 0.62},
    {.m = 64, .n = 64, .k = 16, .part_m = 8, .part_n = 4, .stages = 1, .speed = 0.87},
    {.m = 64, .n = 128, .k = 16, .part_m = 8, .part_n = 8, .stages = 2, .speed = 1.0},
    {.m = 128, .n = 128, .k = 32, .part_m = 8, .part_n = 8, .stages = 1, .speed = 0.97},
    {.m = 8, .n = 256, .k = 8, .part_m = 8, .part_n = 4, .stages = 1, .speed = 0.2},
};
// For values of 8 bytes. Those of 16 have registers for the first two.
constexpr Tile kWideTiles[] = {
    {.m = 32, .n = 32, .k = 8, .part_m = 4, .part_n = 4, .stages = 1, .speed = 0.4},
    {.m = 64, .n = 64, .k = 8, .part_m = 4, .part_n = 4, .stages = 1, .speed = 0.57},
    {.m = 64, .n = 64, .k = 8, .part_m = 8, .part_n = 4, .stages = 2, .speed = 0.86},
    {.m = 128, .n = 128, .k = 8, .part_m = 8, .part_n = 8, .stages = 2, .speed = 1.0},
};
// For 16 x 16 matrices; smaller ones shrink the tile.
constexpr Tile kCooperativeTiles[] = {
    {.m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32, .stages = 1, .speed = 0.64},
    {.m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 64, .stages = 1, .speed = 1.0},
    {.m = 128, .n = 64, .k = 64, .part_m = 64, .part_n = 32, .stages = 1, .speed = 0.78},
    {.m = 64, .n = 128, .k = 64, .part_m = 32, .part_n = 64, .stages = 1, .speed = 0.78},
    {.m = 128, .n = 32, .k = 64, .part_m = 32, .part_n = 32, .stages = 1, .speed = 0.56},
    {.m = 32, .n = 128, .k = 64, .part_m = 32, .part_n = 32, .stages = 1, .speed = 0.56},
    {.m = 16, .n = 64, .k = 128, .part_m = 16, .part_n = 16, .stages = 1, .speed = 0.28},
};

// An operand's vectors may lie along any side of a tile.
bool holds_whole_vectors(const Tile& tile, int64_t width) {
  return tile.m % width == 0 && tile.n % width == 0 && tile.k % width == 0;
}

// A shorter part of the inner dimension does not repay its partial sums.
constexpr int64_t kShortestSplit = 128;
// Multiplications below which a product's time is all latency, for each compute unit.
constexpr int64_t kSmallProduct = 1 << 18;

// Costs are in the time that one compute unit takes for one multiplication with the engine's best tile.
struct Costs {
  double dispatch;     // The second pass of a split product.
  double partial_sum;  // Writing one, and reading it back.
  int64_t tile_k;      // A group's start and end, as a length of the inner dimension.
};
constexpr Costs kRegisterCosts{.dispatch = 6e5, .partial_sum = 50, .tile_k = 32};
constexpr Costs kCooperativeCosts{.dispatch = 5e6, .partial_sum = 400, .tile_k = 128};
// A compute unit needs this many threads to hide the latency of their loads.
constexpr double kThreadsToFillUnit = 256;

Tiling tiling_for(Engine engine, Tile tile, const Capabilities& capabilities, runtime::MatrixShape shape) {
  uint32_t threads = tile.m / tile.part_m * (tile.n / tile.part_n);
  if (engine == Engine::cooperative) {
    for (int* size : {&tile.m, &tile.part_m}) *size = *size * static_cast<int>(shape.m) / 16;
    for (int* size : {&tile.n, &tile.part_n}) *size = *size * static_cast<int>(shape.n) / 16;
    tile.k = tile.k * static_cast<int>(shape.k) / 16;
    threads *= capabilities.subgroup_size;
  }
  return {
      .engine = engine, .tile = tile, .threads = threads, .subgroup_size = subgroup_size_for(capabilities, threads)};
}

// An upper bound, with the padding that the shaders add.
size_t shared_bytes(const Tiling& tiling, c10::ScalarType dtype) {
  const Tile& tile = tiling.tile;
  if (tiling.engine == Engine::registers) return value_size(dtype) * tile.stages * (tile.k * (tile.m + tile.n) + 320);
  const auto operand = [&](int size) {
    return c10::elementSize(dtype) * size * tile.k + size_t{16} * std::max(size, tile.k);
  };
  return tile.stages * (operand(tile.m) + operand(tile.n));
}

}  // namespace

runtime::MatrixShape matrix_shape(const Capabilities& capabilities, c10::ScalarType dtype) {
  if (dtype == c10::kHalf) return capabilities.float16_matrix;
  if (dtype == c10::kChar) return capabilities.int8_matrix;
  return dtype == c10::kBFloat16 ? capabilities.bfloat16_matrix : runtime::MatrixShape{};
}

Tilings candidates(const Capabilities& capabilities, const Product& product) {
  if (suits_matvec(product)) return {matvec_tiling(capabilities, product)};
  const runtime::MatrixShape shape = matrix_shape(capabilities, product.dtype);
  const double per_matrix = static_cast<double>(product.m * product.n) * product.k;
  // Within one cooperative multiplication, a tile is nearly all padding, and registers round more closely.
  const Engine engine = shape && per_matrix > shape.m * shape.n * shape.k ? Engine::cooperative : Engine::registers;
  std::span<const Tile> tiles = kRegisterTiles;
  if (value_size(product.dtype) > 4) tiles = kWideTiles;
  if (value_size(product.dtype) > 8) tiles = tiles.first(2);
  if (engine == Engine::cooperative) tiles = kCooperativeTiles;
  const double multiplications = per_matrix * product.batches;
  if (multiplications < static_cast<double>(kSmallProduct * capabilities.compute_units)) tiles = tiles.first(1);

  Tilings tilings;
  for (const Tile& tile : tiles) {
    Tiling tiling = tiling_for(engine, tile, capabilities, shape);
    const bool fits = tiling.threads <= capabilities.max_threads &&
                      holds_whole_vectors(tiling.tile, vector_width(product.dtype)) &&
                      shared_bytes(tiling, product.dtype) <= capabilities.shared_memory_bytes;
    if (!fits && &tile != tiles.data()) continue;
    // No split, then those that give each compute unit one, two and four groups.
    const int64_t groups = product.batches * ceil_div(product.m, tiling.tile.m) * ceil_div(product.n, tiling.tile.n);
    tiling.splits = 0;
    for (const int64_t groups_per_unit : {0, 1, 2, 4}) {
      const int64_t to_fill =
          std::min(groups_per_unit * capabilities.compute_units / groups, product.k / kShortestSplit);
      const int64_t splits = std::max({int64_t{1}, to_fill, ceil_div(product.k, kLongestSplit)});
      if (splits != std::exchange(tiling.splits, splits)) tilings.push_back(tiling);
    }
  }
  return tilings;
}

double estimate_time(const Tiling& tiling, const Product& product, const Capabilities& capabilities) {
  const Costs& costs = tiling.engine == Engine::cooperative ? kCooperativeCosts : kRegisterCosts;
  const Tile& tile = tiling.tile;
  const int64_t groups = product.batches * ceil_div(product.m, tile.m) * ceil_div(product.n, tile.n) * tiling.splits;
  const auto groups_per_unit = static_cast<double>(ceil_div(groups, capabilities.compute_units));
  const double speed = tile.speed * std::sqrt(std::min(1.0, groups_per_unit * tiling.threads / kThreadsToFillUnit));
  const int64_t k = round_up(ceil_div(product.k, tiling.splits), tile.k) + costs.tile_k;
  const double time = groups_per_unit * tile.m * tile.n * static_cast<double>(k) / speed;
  if (tiling.splits == 1) return time;
  const auto partial_sums = static_cast<double>(tiling.splits * product.batches * product.m * product.n);
  return time + costs.dispatch + costs.partial_sum * partial_sums / capabilities.compute_units;
}

}  // namespace torch_vk::kernels
