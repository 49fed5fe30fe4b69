#include "kernels/product/matvec.h"

#include <algorithm>
#include <bit>

namespace torch_vk::kernels {
namespace {

// The columns that a thread of the matrix-vector engine owns. More share each load of `a`, and take more registers.
constexpr int kMatvecColumns = 4;

}  // namespace

bool suits_matvec(const Product& product) {
  return product.m <= kMatvecRows && product.k > 0 && product.a.along_k && product.b.along_k;
}

Tiling matvec_tiling(const Capabilities& capabilities, const Product& product) {
  const bool packed = product.packed_width != 0;
  const uint32_t threads = std::min(capabilities.max_threads, packed ? 128U : 256U);
  const int64_t width = packed ? product.packed_width : vector_width(product.dtype);
  const int64_t vectors = ceil_div(product.k, width);
  const int64_t outputs = product.batches * ceil_div(product.n, kMatvecColumns);
  // Sharing an output among more threads fills the device, and costs a longer reduction. A thread that decodes has
  // more to do while it waits for memory, so fewer of those fill it.
  const int64_t wanted_threads = int64_t{capabilities.compute_units} * (packed ? 128 : 1024);
  const int64_t sharing =
      std::min({std::max<int64_t>(32, ceil_div(wanted_threads, outputs)), vectors, int64_t{threads}});
  Tiling tiling{.engine = Engine::matvec,
                .threads = threads,
                .subgroup_size = subgroup_size_for(capabilities, threads),
                .threads_per_output = std::bit_ceil<uint32_t>(sharing)};
  // Rows that are only padding cost little beside reading a plain weight, and much beside a packed one.
  tiling.tile = {.m = static_cast<int>(product.m == 1 || packed ? product.m : kMatvecRows),
                 .n = static_cast<int>(threads / tiling.threads_per_output) * kMatvecColumns,
                 .k = static_cast<int>(tiling.threads_per_output * width),
                 .part_n = kMatvecColumns};
  // The second dispatch pays only if it spares each thread this many steps.
  constexpr int64_t kStepsPerSplit = 16;
  const int64_t steps = ceil_div(product.k, tiling.tile.k);
  const int64_t to_fill = std::min(wanted_threads / (outputs * tiling.threads_per_output), steps / kStepsPerSplit);
  tiling.splits = std::max({int64_t{1}, to_fill, steps / (kLongestSplit / 8)});
  return tiling;
}

}  // namespace torch_vk::kernels
