#include "kernels/index/count.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {
namespace {

// More elements to a thread trade fewer additions to global memory against fewer groups.
constexpr int64_t kItems = 32;

struct Arguments {
  Address positions;
  Address counts;
  uint32_t size;
  uint32_t bins;
};

}  // namespace

at::Tensor count(const at::Tensor& positions, int64_t bins) {
  static const Kernel kernel("count", "index/count.glsl");
  TORCH_INTERNAL_ASSERT(bins <= kMostCountedBins);
  const at::Tensor dense = positions.contiguous();
  at::Tensor counts = empty({bins}, positions.options().dtype(at::kInt));
  fill(counts, 0);
  Launch launch(positions.device());
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Position", dense.scalar_type()}, {"ITEMS", kItems}, {"MOST_BINS", kMostCountedBins}}},
         {ceil_div(dense.numel(), launch.threads() * kItems)},
         Arguments{launch.read(dense), launch.write(counts), to_uint(dense.numel()), to_uint(bins)});
  return counts;
}

}  // namespace torch_vk::kernels
