#include "kernels/product/fit.h"

#include <algorithm>
#include <bit>

namespace torch_vk::kernels {
namespace {

// Two for each of a unit's four schedulers, so that one computes while the other waits.
constexpr uint32_t kSubgroupsToFillUnit = 8;
// A larger group has a unit to itself, which then idles at each barrier.
constexpr uint32_t kMostThreads = 512;
// What is left of a tile's speed after halving a thread's part, which loads more for each sum, or the step.
constexpr double kHalfPartSpeed = 0.9, kHalfStepSpeed = 0.97;

uint32_t threads_in_step(const Capabilities& capabilities) {
  return capabilities.subgroup_size != 0 ? capabilities.subgroup_size : 32;
}

uint32_t register_budget(const Capabilities& capabilities, uint32_t subgroup_size) {
  return std::min(capabilities.registers(subgroup_size),
                  capabilities.unit_registers / (kSubgroupsToFillUnit * threads_in_step(capabilities)));
}

// The counts of registers below were fitted to the statistics of Mesa's compilers for AMD and Intel.

// For one operand's vectors on their way from memory. A compiler with few registers also keeps each one's position.
int64_t fetch_registers(const Tiling& tiling, const Product& product, const ProductOperand& operand, int rows,
                        bool few_registers) {
  const int64_t bundle = operand.along_k ? 1 : tiling.depth;
  const int64_t vectors =
      round_up(ceil_div(int64_t{rows} * tiling.tile.k / vector_width(product.dtype), tiling.threads), bundle);
  const bool decoded = &operand == &product.b && product.packed_width != 0;
  // A run of a packed weight takes about eight with its scales, however many vectors it fills. Rescaling also holds
  // what the run decodes to, until it has seen all the others.
  if (!few_registers) {
    const int64_t for_run = tiling.rescaled ? 20 : 8;
    return decoded ? for_run * ceil_div(vectors * vector_width(product.dtype), run_width(tiling, product))
                   : 4 * vectors;
  }
  const bool plain = operand.along_k && operand.access == VectorAccess::whole;
  return vectors * (4 + (plain ? 2 : 4) + (product.large ? 2 : 0) + (decoded ? 8 : 0) + product.position_registers);
}

// For the sums, and the operands that one multiplication takes from shared memory.
int64_t multiply_registers(const Tiling& tiling, const Product& product) {
  const Tile& tile = tiling.tile;
  const int64_t sums = int64_t{tile.part_m} * tile.part_n;
  if (tiling.engine == Engine::registers) {
    return static_cast<int64_t>(value_size(product.dtype) / 4) * (sums + tile.part_m + tile.part_n);
  }
  // Rescaling keeps a step's sums beside the totals. A rolled loop copies each result, and transposes in registers.
  const int64_t copies = 1 + int{tiling.rescaled} + int{tiling.rolled};
  const auto lines = [&](const ProductOperand& operand, int64_t count) {
    return tiling.rolled && !operand.along_k ? 2 * count : count;
  };
  const auto words = static_cast<int64_t>(tiling.matrix.k * c10::elementSize(product.matrix_dtype()) / 4);
  const int64_t operands = words * (lines(product.a, tile.part_m) + lines(product.b, tiling.matrix.n));
  return (copies * sums + operands) / tiling.subgroup_size + 8;
}

// An upper bound, with the padding that the shaders add.
size_t tile_bytes(const Tiling& tiling, const Product& product) {
  const c10::ScalarType dtype = product.dtype;
  const Tile& tile = tiling.tile;
  if (tiling.engine == Engine::registers) {
    return value_size(dtype) * tile.stages * (tile.k / tiling.depth * (tile.m + tile.n) + 320);
  }
  const auto bytes = [&](const ProductOperand& operand, int size) {
    const size_t padding = product.in_parts ? 32 : 16;
    return c10::elementSize(dtype) * size * tile.k + padding * (operand.along_k ? size : tile.k);
  };
  const size_t subgroups = tiling.threads / tiling.subgroup_size;
  const size_t sums = subgroups * tiling.matrix.m * (tile.part_n + 4) * 4;
  return std::max(tile.stages * (bytes(product.a, tile.m) + bytes(product.b, tile.n)), sums) +
         (tiling.rescaled ? 16 * subgroups : 0);
}

size_t shared_bytes(const Tiling& tiling, const Product& product) {
  return tile_bytes(tiling, product) + product.table_bytes;
}

bool leaves_unit_full(const Tiling& tiling, const Product& product, const Capabilities& capabilities) {
  return shared_bytes(tiling, product) * threads_to_fill_unit(capabilities) <=
         size_t{capabilities.unit_shared_memory_bytes} * tiling.threads;
}

void count_threads(Tiling& tiling, const Capabilities& capabilities) {
  const Tile& tile = tiling.tile;
  tiling.threads = tile.m / tile.part_m * (tile.n / tile.part_n);
  if (tiling.engine == Engine::cooperative) tiling.threads *= tile.slices * capabilities.subgroup_size;
  tiling.subgroup_size = subgroup_size_for(capabilities, tiling.threads);
}

// A step reads at least two vectors of a row, or two matrices, since a shorter one wastes most of a cache line. One
// matrix in parts is as long, but with few registers it would admit tiles that spill.
bool halve_step(Tiling& tiling, const Product& product) {
  const int64_t matrices = int64_t{product.in_parts && !tiling.rolled ? 1 : 2} * tiling.tile.slices;
  const int64_t shortest =
      tiling.engine == Engine::cooperative ? matrices * tiling.matrix.k : 2 * vector_width(product.dtype);
  if (tiling.tile.k <= shortest) return false;
  tiling.tile.k /= 2;
  tiling.tile.speed *= kHalfStepSpeed;
  return true;
}

bool halve_part(Tiling& tiling, const Capabilities& capabilities) {
  Tile& tile = tiling.tile;
  const bool matrices = tiling.engine == Engine::cooperative;
  const bool rows = tile.part_m > static_cast<int>(matrices ? tiling.matrix.m : 4);
  const bool columns = tile.part_n > static_cast<int>(matrices ? tiling.matrix.n : 4);
  if ((!rows && !columns) || 2 * tiling.threads > std::min(capabilities.max_threads, kMostThreads)) return false;
  (rows && (tile.part_m >= tile.part_n || !columns) ? tile.part_m : tile.part_n) /= 2;
  tile.speed *= kHalfPartSpeed;
  count_threads(tiling, capabilities);
  return true;
}

bool fits_registers(const Tiling& tiling, const Product& product, const Capabilities& capabilities) {
  const uint32_t budget = register_budget(capabilities, tiling.subgroup_size);
  const bool few = budget <= kFewRegisters;
  const int64_t arguments_and_counters = tiling.rolled ? 26 : 24;
  return multiply_registers(tiling, product) + fetch_registers(tiling, product, product.a, tiling.tile.m, few) +
             fetch_registers(tiling, product, product.b, tiling.tile.n, few) + arguments_and_counters <=
         budget;
}

bool fits_limits(const Tiling& tiling, const Product& product, const Capabilities& capabilities) {
  // An operand's vectors may lie along any side of a tile.
  const int64_t width = vector_width(product.dtype);
  const Tile& tile = tiling.tile;
  return tile.m % width == 0 && tile.n % width == 0 && tile.k % width == 0 &&
         tiling.threads <= capabilities.max_threads &&
         shared_bytes(tiling, product) <= capabilities.shared_memory_bytes;
}

}  // namespace

int64_t run_width(const Tiling& tiling, const Product& product) {
  if (tiling.engine == Engine::matvec) return product.packed_width;
  // Bundles and rescaling go vector by vector.
  if (tiling.rescaled || (tiling.depth > 1 && !product.b.along_k)) return vector_width(product.dtype);
  const Tile& tile = tiling.tile;
  const auto for_each_thread = static_cast<int64_t>(std::bit_floor(tile.n * tile.k / tiling.threads));
  const int64_t line = product.b.along_k ? tile.k : tile.n;
  return std::max(vector_width(product.dtype), std::min({product.packed_width, for_each_thread, line & -line}));
}

// Where registers are not shared out, a unit has many more threads, and needs half of them.
uint32_t threads_to_fill_unit(const Capabilities& capabilities) {
  return std::max(kSubgroupsToFillUnit * threads_in_step(capabilities),
                  capabilities.unit_registers / capabilities.registers() / 2);
}

bool fits(const Tiling& tiling, const Product& product, const Capabilities& capabilities) {
  return fits_registers(tiling, product, capabilities) && fits_limits(tiling, product, capabilities);
}

Tiling fit(Tiling tiling, const Product& product, const Capabilities& capabilities) {
  count_threads(tiling, capabilities);
  tiling.rolled = capabilities.registers() <= kFewRegisters;
  while (true) {
    Tiling form = tiling;
    do {
      for (form.tile.stages = tiling.tile.stages; form.tile.stages > 0; --form.tile.stages) {
        if (fits(form, product, capabilities) && leaves_unit_full(form, product, capabilities)) return form;
      }
      form.tile.stages = 1;
    } while (halve_step(form, product));
    if (fits(form, product, capabilities) || !halve_part(tiling, capabilities)) return form;
  }
}

}  // namespace torch_vk::kernels
