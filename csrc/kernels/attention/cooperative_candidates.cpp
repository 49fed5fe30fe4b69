#include <algorithm>

#include "kernels/attention/candidates.h"

namespace torch_vk::kernels {
namespace {

using Holding = AttentionTiles::Holding;

// A taller stack reuses each load from shared memory, and a longer tile each barrier and rescaling. Both cost
// registers, of which the held rows and the sums of a wide head leave few. Parts and slices give some back: parts for
// an exchange through shared memory, and slices for computing the scores again.
struct Shape {
  int teams;
  int stack;  // In matrices.
  int tile;
  int slices = 1;
  int parts = 1;
  Holding holding = Holding::in_registers;
  bool frugal = false;
};

// Head sizes fall into these classes: 32, 64, 96, 128, 192, 256, 384 and 512. A device with room to take a small head
// undivided also has 48 and 80, which Stable Diffusion uses.
int padded_depth(int size, const Capabilities& limits) {
  const int step = size > 256                                                ? 128
                   : size > 128                                              ? 64
                   : size > 32 && size <= 80 && takes_timed_defaults(limits) ? 16
                                                                             : 32;
  return static_cast<int>(round_up(size, step));
}

// Dropout pairs positions within runs of sixteen, which a tile must not cut.
constexpr int kShortestTile = 16;

class Planner {
 public:
  Planner(const Capabilities& limits, const MatrixLayout& layout, const AttentionKind& kind)
      : limits_(limits), layout_(layout), kind_(kind), depth_(padded_depth(kind.head_size, limits)) {}

  // The default, and others that could beat it on a device of the same sort.
  std::vector<AttentionTiles> timed() const {
    static constexpr Shape kOthers[] = {{8, 1, 32}, {4, 1, 32}, {8, 1, 64},       {4, 1, 64},
                                        {8, 2, 32}, {8, 1, 16}, {4, 1, 32, 1, 2}, {4, 2, 64, 1, 2}};
    Shape usual = usual_shape();
    usual.teams = std::min(usual.teams, static_cast<int>(limits_.max_threads / limits_.subgroup_size));
    while (!fits(usual) && usual.tile > kShortestTile) usual.tile /= 2;
    if (!fits(usual)) return {};

    std::vector<AttentionTiles> found{tiles_of(usual)};
    for (Shape shape : kOthers) {
      while (data_registers(shape) > budget() && shape.slices < usual.slices) ++shape.slices;
      const bool is_usual = std::tie(shape.teams, shape.stack, shape.tile, shape.slices, shape.parts) ==
                            std::tie(usual.teams, usual.stack, usual.tile, usual.slices, usual.parts);
      if (!is_usual && fits(shape) && data_registers(shape) <= budget()) found.push_back(tiles_of(shape));
    }
    found.front().cost = 0;
    std::ranges::stable_sort(found, {}, &AttentionTiles::cost);
    return found;
  }

  // The best for each way of holding and fetching, since the model is least sure of those.
  std::vector<AttentionTiles> modelled() const {
    std::vector<AttentionTiles> found;
    for (const bool frugal : {false, true}) {
      if (!frugal && budget() < 255) continue;
      for (const Holding holding : {Holding::in_registers, Holding::in_shared_memory, Holding::in_place}) {
        if (const auto best = cheapest(holding, frugal)) found.push_back(*best);
      }
    }
    std::ranges::stable_sort(found, {}, &AttentionTiles::cost);
    if (found.size() > 3) found.resize(3);
    return found;
  }

 private:
  Shape usual_shape() const {
    const int slices = static_cast<int>(ceil_div(depth_, 128));
    const bool has_spare_registers = kind_.pass == AttentionPass::forward && !kind_.has_bias && !kind_.has_dropout;
    if (depth_ <= 64 && has_spare_registers) return {4, 2, 32};
    if (depth_ <= 96) return {4, 1, 32};
    if (depth_ <= 128) return {8, 1, kind_.sums() == 1 ? 32 : 16};
    if (depth_ <= 256 && has_spare_registers) return {8, 1, 16};
    return {4, 1, 16, slices};
  }

  std::optional<AttentionTiles> cheapest(Holding holding, bool frugal) const {
    std::optional<AttentionTiles> best;
    const auto consider = [&](const Shape& shape) {
      if (!fits(shape) || registers(shape) > budget()) return;
      if (const AttentionTiles tiles = tiles_of(shape); !best || tiles.cost < best->cost) best = tiles;
    };
    for (const int teams : {1, 2, 4, 8}) {
      for (const int tile : {16, 32, 64}) {
        for (const int slices : {1, 2, 3, 4, 6, 8}) {
          for (const int parts : {1, 2, 4}) consider({teams, 1, tile, slices, parts, holding, frugal});
        }
      }
    }
    return best;
  }

  int budget() const { return static_cast<int>(limits_.registers()); }
  int threads(const Shape& shape) const { return shape.teams * shape.parts * static_cast<int>(limits_.subgroup_size); }
  int block(const Shape& shape) const { return shape.teams * shape.stack * layout_.height; }

  bool fits(const Shape& shape) const {
    const int step = shape.parts * layout_.width;
    return shape.tile % step == 0 && depth_ % (shape.slices * step) == 0 &&
           std::cmp_less_equal(threads(shape), std::min(limits_.max_threads, 256U)) && stages(shape) > 0;
  }

  int stages(const Shape& shape) const {
    const int room = static_cast<int>(limits_.shared_memory_bytes) - shared_bytes(shape, 0);
    return std::min(room / stage_bytes(shape), shape.frugal ? 1 : 2);
  }

  int stage_bytes(const Shape& shape) const {
    const int rows = shape.tile * (depth_ + 8) * 2;
    if (!shape.frugal) return 2 * rows;
    return kind_.products() * rows + kind_.sums() * depth_ / shape.slices * (shape.tile + 8) * 2;
  }

  int shared_bytes(const Shape& shape, int stages) const {
    const int statistics = 16 * shape.tile;
    const int held =
        shape.holding == Holding::in_shared_memory ? kind_.products() * block(shape) * (depth_ + 8) * 2 : 0;
    const int exchange = layout_.converts_in_registers && shape.parts == 1 ? 0 : block(shape) * (shape.tile + 8) * 2;
    const int row_totals = shape.parts > 1 ? 8 * threads(shape) : 0;
    return stages * stage_bytes(shape) + statistics + held + exchange + row_totals;
  }

  // Those of a thread, for so many columns of its team's sums or scores.
  int sum_registers(const Shape& shape, int columns) const {
    return shape.stack * columns / (shape.parts * layout_.width) * layout_.sum_registers;
  }

  int data_registers(const Shape& shape) const {
    const int held = shape.holding == Holding::in_registers ? depth_ / layout_.inner * layout_.held_registers : 0;
    const int scores = kind_.products() * sum_registers(shape, shape.tile);
    const int fetched = 4 * static_cast<int>(ceil_div(shape.tile * depth_ / 8, threads(shape)));
    return kind_.products() * shape.stack * held + kind_.sums() * sum_registers(shape, depth_ / shape.slices) +
           (shape.frugal ? std::max(scores, fetched) : scores + 2 * fetched);
  }

  int registers(const Shape& shape) const {
    const int weights = shape.stack * shape.tile / layout_.inner * layout_.held_registers;
    const int operands = 2 * layout_.held_registers;  // On their way from shared memory.
    const int addresses = (shape.frugal ? 28 : 44) + (shape.holding == Holding::in_place ? 16 : 0);
    return data_registers(shape) + weights + operands + addresses +
           kind_.mask_registers(sum_registers(shape, shape.tile));
  }

  double cost(const Shape& shape) const {
    // For one element of a product's inner dimension: the matrix unit's time, and a load from shared memory.
    constexpr double kMultiply = 0.125, kLoad = 0.125;
    const double slice = 1.0 * depth_ / shape.slices;
    const double reload = shape.holding == Holding::in_registers ? 0 : shape.holding == Holding::in_place ? 3 : 1;
    const double scoring = kMultiply + kLoad * (1.0 / shape.stack + reload * layout_.width * shape.parts / shape.tile);
    const double gathering = layout_.flipped && !shape.frugal ? 2 : 1;
    const double summing = kMultiply + kLoad * gathering / shape.stack;
    const double fetching = 2 * (shape.frugal ? kind_.products() * depth_ + 2 * kind_.sums() * slice : 2.0 * depth_);
    const double softmax = 12 + (slice + (shape.parts > 1 ? 96 : 32) * shape.parts) / shape.tile;
    const double work =
        kind_.products() * depth_ * scoring + kind_.sums() * slice * summing + fetching / block(shape) + softmax;
    return shape.slices * work * (shape.frugal ? 1.3 : stages(shape) == 1 ? 1.05 : 1);
  }

  AttentionTiles tiles_of(const Shape& shape) const {
    AttentionTiles tiles{.cooperative = true,
                         .threads = threads(shape),
                         .subgroup_size = static_cast<int>(limits_.subgroup_size),
                         .depth = depth_,
                         .block = block(shape),
                         .tile = shape.tile,
                         .slice = depth_ / shape.slices,
                         .frugal = shape.frugal,
                         .parts = shape.parts,
                         .stages = stages(shape),
                         .holding = shape.holding};
    tiles.cost = cost(shape) * waiting_factor(limits_, tiles, registers(shape), shared_bytes(shape, tiles.stages));
    return tiles;
  }

  const Capabilities& limits_;
  const MatrixLayout& layout_;
  const AttentionKind& kind_;
  int depth_;
};

}  // namespace

std::vector<AttentionTiles> cooperative_candidates(const Capabilities& limits, const MatrixLayout& layout,
                                                   const AttentionKind& kind) {
  const Planner planner(limits, layout, kind);
  return takes_timed_defaults(limits) && !layout.flipped ? planner.timed() : planner.modelled();
}

}  // namespace torch_vk::kernels
