#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/powers.h"
#include "kernels/reduce/scan.h"
#include "kernels/sort/methods.h"

namespace torch_vk::kernels {
namespace {

constexpr int64_t kDigits = 256;
// Each takes a counter for every digit in shared memory. Narrow ones are more, so that a thread owns few digits.
constexpr int64_t kMostSubgroups = 8;
constexpr int64_t kFewestThreads = 128;
// A thread's elements. More make the runs that a group writes longer, and cost registers.
constexpr int64_t kMostItems = 12;
constexpr int64_t kRegistersPerItem = 18;

struct Arguments {
  Address source, values, indices, spare_values, spare_positions, counts, differing;
  Ordering ordering;
  uint32_t row_length, tiles, byte;
  uint32_t unused = 0;
};

uint32_t group_size(const Capabilities& capabilities, int64_t items, int64_t key_size) {
  int64_t threads = std::min(std::clamp(kMostSubgroups * capabilities.subgroup_size, kFewestThreads, kDigits),
                             power_below(capabilities.max_threads));
  const auto shared_bytes = [&] {
    return threads * items * key_size + (threads / capabilities.subgroup_size + 2) * kDigits * 4;
  };
  while (shared_bytes() > capabilities.shared_memory_bytes) threads /= 2;
  return to_uint(threads);
}

}  // namespace

void radix_sort(const at::Tensor& source, Ordering ordering, const at::Tensor& values, const at::Tensor& indices) {
  static const Kernel kernel("radix_sort", "sort/radix.glsl");
  Launch launch(source.device());
  const int64_t size = source.element_size(), length = source.size(-1), rows = source.numel() / length;
  const int64_t items = std::min(kMostItems, launch.capabilities().registers() / kRegistersPerItem);
  const uint32_t threads = group_size(launch.capabilities(), items, std::max<int64_t>(size, 4));
  const int64_t tiles = ceil_div(length, threads * items);

  const auto words = source.options().dtype(at::kInt);
  const at::Tensor spare_values = size > 1 ? empty(source.sizes(), source.options()) : values;
  const at::Tensor spare_positions = size > 1 ? empty(source.sizes(), words) : indices;
  const at::Tensor counts = empty({rows, tiles, kDigits}, words), differing = empty({2}, words);
  fill(differing, 0);

  const auto pass = [&](uint32_t byte, bool moves) {
    const auto moved = [&](const at::Tensor& tensor) { return moves ? launch.write(tensor) : launch.read(tensor); };
    const auto counted = [&](const at::Tensor& tensor) { return moves ? launch.read(tensor) : launch.write(tensor); };
    launch(kernel, {.threads = threads, .defines = {{"SIZE", size}, {"ITEMS", items}, {"MOVES", moves}}}, {tiles, rows},
           Arguments{.source = launch.read(source),
                     .values = moved(values),
                     .indices = moved(indices),
                     .spare_values = moved(spare_values),
                     .spare_positions = moved(spare_positions),
                     .counts = counted(counts),
                     .differing = counted(differing),
                     .ordering = ordering,
                     .row_length = to_uint(length),
                     .tiles = to_uint(tiles),
                     .byte = byte});
  };
  for (uint32_t byte = 0; byte < size; ++byte) {
    pass(byte, /*moves=*/false);
    cumsum(counts, counts, 1);
    pass(byte, /*moves=*/true);
  }
}

}  // namespace torch_vk::kernels
