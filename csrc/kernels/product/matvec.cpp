#include "kernels/product/matvec.h"

#include <algorithm>
#include <bit>

#include "kernels/product/fit.h"

namespace torch_vk::kernels {
namespace {

// The columns that a thread of the matrix-vector engine owns. More share each load of `a`, and take more registers.
constexpr int kColumns = 4;
// A thread waits for memory at each step, so more than this many must be hidden by other threads.
constexpr int64_t kFewSteps = 4;

}  // namespace

bool suits_matvec(const Product& product) {
  return product.m <= kMatvecRows && product.k > 0 && product.a.along_k && product.b.along_k;
}

Tiling matvec_tiling(const Capabilities& capabilities, const Product& product) {
  const bool packed = product.packed_width != 0;
  const uint32_t threads = std::min(capabilities.max_threads, packed ? 128U : 256U);
  const int64_t width = packed ? product.packed_width : vector_width(product.dtype);
  const int64_t vectors = ceil_div(product.k, width);
  // Rows that are only padding cost little beside reading a plain weight, and much beside a packed one.
  const int64_t rows = product.m == 1 || packed ? product.m : kMatvecRows;
  const int columns = packed && rows > 2 && capabilities.registers() <= kFewRegisters ? kColumns / 2 : kColumns;
  const int64_t outputs = product.batches * ceil_div(product.n, columns);
  // Sharing an output among more threads fills the device, and costs a longer reduction.
  const int64_t wanted_threads = int64_t{capabilities.compute_units} * 1024;
  int64_t sharing = ceil_div(wanted_threads, outputs);
  // With decoding or several rows, a step is so much work that an eighth of those threads will do, if they take few.
  if (packed || rows > 1) sharing = std::clamp(vectors / (kFewSteps * rows), ceil_div(sharing, 8), sharing);
  sharing = std::min({std::max<int64_t>(32, sharing), vectors, int64_t{threads}});
  Tiling tiling{.engine = Engine::matvec,
                .threads = threads,
                .subgroup_size = subgroup_size_for(capabilities, threads),
                .threads_per_output = std::bit_ceil<uint32_t>(sharing)};
  tiling.tile = {.m = static_cast<int>(rows),
                 .n = static_cast<int>(threads / tiling.threads_per_output) * columns,
                 .k = static_cast<int>(tiling.threads_per_output * width),
                 .part_n = columns};
  // The second dispatch pays only if it spares each thread this many steps.
  constexpr int64_t kStepsPerSplit = 16;
  const int64_t steps = ceil_div(product.k, tiling.tile.k);
  const int64_t to_fill = std::min(wanted_threads / (outputs * tiling.threads_per_output), steps / kStepsPerSplit);
  tiling.splits = std::max({int64_t{1}, to_fill, steps / (kLongestSplit / 8)});
  return tiling;
}

}  // namespace torch_vk::kernels
