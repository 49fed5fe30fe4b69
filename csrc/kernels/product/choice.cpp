#include "kernels/product/choice.h"

#include <algorithm>
#include <utility>

namespace torch_vk::kernels {
namespace {

struct Forced {
  std::optional<size_t> index;
  size_t most_candidates = 0;
};
thread_local Forced forced;

}  // namespace

Tiling choose_tiling(const Capabilities& capabilities, const Product& product) {
  const Tilings tilings = candidates(capabilities, product);
  if (forced.index) {
    forced.most_candidates = std::max(forced.most_candidates, tilings.size());
    return tilings[*forced.index % tilings.size()];
  }
  if (tilings.size() == 1) return tilings[0];
  const Tiling* best = tilings.data();
  double best_time = std::numeric_limits<double>::infinity();
  for (const Tiling& tiling : tilings) {
    if (const double time = estimate_time(tiling, product, capabilities); time < best_time) {
      best_time = time;
      best = &tiling;
    }
  }
  return *best;
}

size_t force_candidate(std::optional<size_t> index) { return std::exchange(forced, {.index = index}).most_candidates; }

}  // namespace torch_vk::kernels
