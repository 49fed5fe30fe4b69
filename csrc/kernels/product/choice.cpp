#include "kernels/product/choice.h"

#include "kernels/tuning/choice.h"

namespace torch_vk::kernels {
namespace {

bool is_grouped(const KernelTemplate& shader) { return std::string_view(shader.name) == "matmul_grouped"; }

// Every kernel that is built on the product shares one kind, so that a tile which is wrong in one serves none, and one
// that was never timed learns from the others.
tuning::Problem describe(const KernelTemplate& shader, const Product& product) {
  uint32_t traits = 0;
  const bool gathers_rows = product.convolves && product.output_axis.value_or(0) > 0;
  for (const bool trait : {product.a.along_k, product.b.along_k, product.convolves, gathers_rows,
                           product.packed_width != 0, is_grouped(shader)}) {
    traits = traits << 1 | static_cast<uint32_t>(trait);
  }
  return {.kind = tuning::key_of(tuning::Family::product, product.dtype, product.in_parts),
          .traits = traits,
          .sizes = {product.batches, product.m, product.n, product.k}};
}

// A grouped product splits no sum, so a tile must not be chosen for what a split would gain.
void drop_splits(Tilings& tilings) {
  const auto is_split = [fewest = tilings.front().splits](const Tiling& tiling) { return tiling.splits > fewest; };
  tilings.erase(std::remove_if(tilings.begin(), tilings.end(), is_split), tilings.end());
}

tuning::Candidates describe(const Tilings& tilings, const Product& product, const Capabilities& capabilities) {
  tuning::Candidates described;
  for (const Tiling& tiling : tilings) {
    const Tile& tile = tiling.tile;
    described.push_back(
        {.key = tuning::key_of(tiling.engine, tiling.threads, tiling.subgroup_size, tile.m, tile.n, tile.k, tile.part_m,
                               tile.part_n, tile.stages, tiling.depth, tiling.rescaled),
         .cost = tilings.size() > 1 ? estimate_time(tiling, product, capabilities) : 0,
         .groups = product.batches * ceil_div(product.m, tile.m) * ceil_div(product.n, tile.n) * tiling.splits,
         .length = round_up(ceil_div(product.k, tiling.splits), tile.k),
         .partial_sums = tiling.splits > 1 ? tiling.splits * product.batches * product.m * product.n : 0});
  }
  return described;
}

}  // namespace

Tiling choose_tiling(c10::Device device, const Capabilities& capabilities, const KernelTemplate& shader,
                     const Product& product) {
  const tuning::Problem problem = describe(shader, product);
  Capabilities offered = capabilities;
  if (const tuning::Features features = tuning::withheld(device, product.matrix_dtype()))
    tuning::hide(offered, features);
  Tilings tilings = candidates(offered, product);
  if (is_grouped(shader)) drop_splits(tilings);
  tuning::Candidates described = describe(tilings, product, capabilities);
  if (!tuning::has_usable(device, problem.kind, described)) [[unlikely]] {
    // A small product is offered few tiles, to spare compiles. A long batch of it is offered all.
    Product repeated = product;
    repeated.batches = std::max<int64_t>(product.batches, 1 << 24);
    tilings = candidates(offered, repeated);
    described = describe(tilings, product, capabilities);
  }
  return tilings[tuning::choose(device, problem, described)];
}

}  // namespace torch_vk::kernels
