#include "kernels/product/tiles.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/product/fit.h"
#include "kernels/product/matvec.h"

namespace torch_vk::kernels {
namespace {

// Speeds were measured on an H100. Other devices get what `fit` makes of these. In each table the first tile is always
// offered, and serves the products too small to be worth another compile.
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
constexpr Tile kCooperativeTiles[] = {
    {.m = 64, .n = 64, .k = 64, .part_m = 32, .part_n = 32, .stages = 1, .speed = 0.64},
    {.m = 128, .n = 128, .k = 64, .part_m = 64, .part_n = 64, .stages = 1, .speed = 1.0},
    {.m = 128, .n = 64, .k = 64, .part_m = 64, .part_n = 32, .stages = 1, .speed = 0.78},
    {.m = 64, .n = 128, .k = 64, .part_m = 32, .part_n = 64, .stages = 1, .speed = 0.78},
    {.m = 128, .n = 32, .k = 64, .part_m = 32, .part_n = 32, .stages = 1, .speed = 0.56},
    {.m = 32, .n = 128, .k = 64, .part_m = 32, .part_n = 32, .stages = 1, .speed = 0.56},
    {.m = 16, .n = 64, .k = 128, .part_m = 16, .part_n = 16, .stages = 1, .speed = 0.33},
    {.m = 16, .n = 16, .k = 512, .part_m = 16, .part_n = 16, .stages = 1, .speed = 0.25, .slices = 8},
};

// A cooperative tile for some products, which is offered only whole: any smaller form of it loses more than it gains.
struct SpecialTile {
  Tile tile;
  bool (*suits)(const Product&);
};

bool is_grouped_convolution(const Product& product) { return product.convolves && product.batches > 1; }

constexpr SpecialTile kSpecialTiles[] = {
    // Decodes each value of a packed weight for more rows.
    {{.m = 256, .n = 64, .k = 64, .part_m = 64, .part_n = 64, .stages = 1, .speed = 0.95},
     [](const Product& product) { return product.packed_width != 0; }},
    // These fill the device's last round of groups where the square one does not.
    {{.m = 128, .n = 96, .k = 64, .part_m = 64, .part_n = 48, .stages = 1, .speed = 0.97},
     [](const Product& product) { return product.packed_width == 0 && product.b.along_k; }},
    {{.m = 96, .n = 128, .k = 64, .part_m = 48, .part_n = 64, .stages = 1, .speed = 0.97},
     [](const Product& product) { return product.packed_width == 0 && product.a.along_k && !product.b.along_k; }},
    // Two steps take the nine taps of sixteen channels.
    {{.m = 64, .n = 16, .k = 80, .part_m = 16, .part_n = 16, .stages = 1, .speed = 0.33},
     [](const Product& product) { return is_grouped_convolution(product) && product.n <= 16; }},
    {{.m = 16, .n = 64, .k = 80, .part_m = 16, .part_n = 16, .stages = 1, .speed = 0.33},
     [](const Product& product) { return is_grouped_convolution(product) && product.m <= 16 && product.k <= 160; }},
};

// A shorter part of the inner dimension does not repay its partial sums.
constexpr int64_t kShortestSplit = 128;
// Multiplications below which a product's time is all latency, for each compute unit.
constexpr int64_t kSmallProduct = 1 << 18;

// Costs are in the time that one compute unit takes for one multiplication with the engine's best tile.
struct Costs {
  double dispatch;     // The second pass of a split product.
  double partial_sum;  // Writing one, and reading it back.
  int64_t tile_k;      // A group's start and end, as a length of the inner dimension.
  double decoding;     // One value of a packed weight.
};
constexpr Costs kRegisterCosts{.dispatch = 6e5, .partial_sum = 50, .tile_k = 32, .decoding = 5};
constexpr Costs kCooperativeCosts{.dispatch = 5e6, .partial_sum = 400, .tile_k = 128, .decoding = 32};

// Where a device offers both, subgroups of twice the usual size are left for a measurement to prefer.
constexpr double kWideSubgroupSpeed = 0.95;

bool has_dot_product(const Capabilities& capabilities, c10::ScalarType dtype) {
  return (dtype == c10::kHalf && capabilities.float16_dot) || (dtype == c10::kBFloat16 && capabilities.bfloat16_dot) ||
         (dtype == c10::kChar && capabilities.int8_dot);
}

// A matrix must start at a whole vector of shared memory, along whichever side those lie.
bool can_load(runtime::MatrixShape shape, const Product& product) {
  const int64_t width = vector_width(product.matrix_dtype());
  return shape && (product.a.along_k || shape.m % width == 0) && (product.b.along_k || shape.n % width == 0);
}

// The fastest arithmetic for the product, as a tiling with no tile yet.
Tiling choose_arithmetic(const Capabilities& capabilities, const Product& product) {
  const double multiplications = static_cast<double>(product.m * product.n) * product.k;
  if (const runtime::MatrixShape shape = matrix_shape(capabilities, product.matrix_dtype()); can_load(shape, product)) {
    // Within one cooperative multiplication, a tile is nearly all padding, and registers round more closely.
    const bool tiny = multiplications <= shape.m * shape.n * shape.k;
    return tiny ? Tiling{.engine = Engine::registers} : Tiling{.engine = Engine::cooperative, .matrix = shape};
  }
  // Converting an element costs about as much as multiplying it this many times in registers.
  constexpr int64_t kReadersToRescale = 16;
  if (product.dtype == c10::kBFloat16 && can_load(capabilities.float16_matrix, product) &&
      multiplications >= kSmallProduct && std::min(product.m, product.n) >= kReadersToRescale) {
    return {.engine = Engine::cooperative, .matrix = capabilities.float16_matrix, .rescaled = true};
  }
  const size_t depth = has_dot_product(capabilities, product.dtype) ? 4 / c10::elementSize(product.dtype) : 1;
  return {.engine = Engine::registers, .depth = static_cast<int>(depth)};
}

std::span<const Tile> tiles_for(Engine engine, c10::ScalarType dtype) {
  if (engine == Engine::cooperative) return kCooperativeTiles;
  if (value_size(dtype) > 8) return std::span(kWideTiles).first(2);
  if (value_size(dtype) > 4) return kWideTiles;
  return kRegisterTiles;
}

// The tables count k in words of a dot product, and suit matrices of 16 x 16 x 16 with one part for each element.
Tiling with_tile(Tiling tiling, Tile tile, const Product& product) {
  tile.k *= tiling.depth;
  if (const auto [m, n, k] = tiling.matrix; tiling.engine == Engine::cooperative) {
    const auto side = static_cast<int>(std::min(std::max({m, n, k}), 16U));
    for (int* size : {&tile.m, &tile.n, &tile.part_m, &tile.part_n}) *size = *size * side / 16;
    tile.k = ceil_div(tile.k, product.in_parts ? 32 : 16) * static_cast<int>(k);
  }
  tiling.tile = tile;
  return tiling;
}

// No split, then those that give each compute unit one, two and four groups.
void add_splits(Tilings& tilings, Tiling tiling, const Product& product, const Capabilities& capabilities) {
  const int64_t groups = product.batches * ceil_div(product.m, tiling.tile.m) * ceil_div(product.n, tiling.tile.n);
  tiling.splits = 0;
  for (const int64_t groups_per_unit : {0, 1, 2, 4}) {
    const int64_t to_fill = std::min(groups_per_unit * capabilities.compute_units / groups, product.k / kShortestSplit);
    const int64_t splits = std::max({int64_t{1}, to_fill, ceil_div(product.k, kLongestSplit)});
    if (splits != std::exchange(tiling.splits, splits)) tilings.push_back(tiling);
  }
}

// The same tile in subgroups of twice the size, if the device has those and the registers for them.
std::optional<Tiling> with_wide_subgroups(Tiling tiling, const Product& product, const Capabilities& capabilities) {
  tiling.subgroup_size *= 2;
  tiling.tile.speed *= kWideSubgroupSpeed;
  if (tiling.engine == Engine::cooperative) tiling.threads *= 2;
  const bool offered = tiling.subgroup_size != 0 && tiling.subgroup_size <= capabilities.max_subgroup_size &&
                       tiling.threads % tiling.subgroup_size == 0;
  return offered && fits(tiling, product, capabilities) ? std::optional(tiling) : std::nullopt;
}

bool cuts_alike(const Tile& one, const Tile& other) {
  return one.m == other.m && one.n == other.n && one.k == other.k && one.part_m == other.part_m &&
         one.part_n == other.part_n && one.stages == other.stages && one.slices == other.slices;
}

}  // namespace

runtime::MatrixShape matrix_shape(const Capabilities& capabilities, c10::ScalarType dtype) {
  if (dtype == c10::kHalf) return capabilities.float16_matrix;
  if (dtype == c10::kChar) return capabilities.int8_matrix;
  return dtype == c10::kBFloat16 ? capabilities.bfloat16_matrix : runtime::MatrixShape{};
}

bool multiplies_as_floats(const Capabilities& capabilities, c10::ScalarType dtype) {
  if (dtype != c10::kHalf && dtype != c10::kBFloat16) return dtype == c10::kFloat;
  return !capabilities.float16_matrix && !matrix_shape(capabilities, dtype) && !has_dot_product(capabilities, dtype);
}

Tilings candidates(const Capabilities& capabilities, const Product& product) {
  if (suits_matvec(product)) return {matvec_tiling(capabilities, product)};
  const double multiplications = static_cast<double>(product.m * product.n) * product.k * product.batches;
  const bool small = multiplications < static_cast<double>(kSmallProduct * capabilities.compute_units);
  const Tiling arithmetic = choose_arithmetic(capabilities, product);

  Tilings tilings;
  for (const Tile& tile : tiles_for(arithmetic.engine, product.dtype)) {
    const Tiling tiling = fit(with_tile(arithmetic, tile, product), product, capabilities);
    const auto repeats = [&](const Tiling& earlier) { return cuts_alike(earlier.tile, tiling.tile); };
    if (!tilings.empty() && (!fits(tiling, product, capabilities) || std::ranges::any_of(tilings, repeats))) continue;
    add_splits(tilings, tiling, product, capabilities);
    if (small) return tilings;
    if (const auto wide = with_wide_subgroups(tiling, product, capabilities)) {
      add_splits(tilings, *wide, product, capabilities);
    }
  }
  for (const auto& [tile, suits] : kSpecialTiles) {
    if (arithmetic.engine != Engine::cooperative || !suits(product)) continue;
    const Tiling wanted = with_tile(arithmetic, tile, product), tiling = fit(wanted, product, capabilities);
    if (fits(tiling, product, capabilities) && cuts_alike(wanted.tile, tiling.tile))
      add_splits(tilings, tiling, product, capabilities);
  }
  return tilings;
}

Tiling plainest_tiling(const Capabilities& capabilities, const Product& product) {
  return fit({.engine = Engine::registers, .tile = tiles_for(Engine::registers, product.dtype).front()}, product,
             capabilities);
}

double estimate_time(const Tiling& tiling, const Product& product, const Capabilities& capabilities) {
  const Costs& costs = tiling.engine == Engine::cooperative ? kCooperativeCosts : kRegisterCosts;
  const Tile& tile = tiling.tile;
  const int64_t groups = product.batches * ceil_div(product.m, tile.m) * ceil_div(product.n, tile.n) * tiling.splits;
  const auto groups_per_unit = static_cast<double>(ceil_div(groups, capabilities.compute_units));
  const double filled = std::min(1.0, groups_per_unit * tiling.threads / threads_to_fill_unit(capabilities));
  const double speed = tile.speed * std::sqrt(filled);
  const int64_t k = round_up(ceil_div(product.k, tiling.splits), tile.k) + costs.tile_k;
  const double rows = tile.m + (product.packed_width != 0 ? costs.decoding * tile.speed : 0);
  const double time = groups_per_unit * rows * tile.n * static_cast<double>(k) / speed;
  if (tiling.splits == 1) return time;
  const auto partial_sums = static_cast<double>(tiling.splits * product.batches * product.m * product.n);
  return time + costs.dispatch + costs.partial_sum * partial_sums / capabilities.compute_units;
}

}  // namespace torch_vk::kernels
