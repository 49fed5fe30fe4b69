#include <algorithm>

#include "kernels/attention/candidates.h"

namespace torch_vk::kernels {
namespace {

// A thread multiplies `rows` of the block by its share of a tile or of a slice. The larger both are, the fewer loads
// from shared memory each product takes, and the more registers.
struct Shape {
  int packed() const { return dots ? 2 : 1; }
  int block() const { return threads / lanes * rows; }

  int threads;
  int rows;
  int lanes;
  int tile;
  int slice;
  bool dots = false;
};

class Planner {
 public:
  Planner(const Capabilities& limits, const AttentionKind& kind) : limits_(limits), kind_(kind) {}

  AttentionTiles timed() const {
    const int slice = kind_.head_size <= 32 ? 32 : kind_.head_size <= 64 ? 64 : 128;
    AttentionTiles tiles = tiles_of({128, 4, 8, limits_.shared_memory_bytes >= 32 << 10 ? 64 : 32, slice});
    tiles.cost = 0;
    return tiles;
  }

  // If none fits the registers, the one that spills the least. One of 128 threads always fits the shared memory.
  std::optional<AttentionTiles> cheapest(int threads, bool dots, uint32_t subgroup_size) const {
    const int budget = static_cast<int>(limits_.registers(subgroup_size));
    std::optional<AttentionTiles> best;
    std::pair least(std::numeric_limits<int>::max(), 0.0);
    const auto consider = [&](const Shape& shape) {
      if (!fits(shape, subgroup_size)) return;
      const AttentionTiles tiles = tiles_of(shape, subgroup_size);
      const std::pair rank(std::max(registers(shape), budget), tiles.cost);
      if (rank < least) best = tiles, least = rank;
    };
    for (const int rows : {1, 2, 4}) {
      for (const int lanes : {8, 16}) {
        for (const int tile : {32, 64}) {
          for (const int slice : {32, 64, 128, 256}) consider({threads, rows, lanes, tile, slice, dots});
        }
      }
    }
    return best;
  }

 private:
  bool fits(const Shape& shape, uint32_t subgroup_size) const {
    // Lanes in different subgroups would meet at barriers for each row's maximum.
    return std::cmp_less_equal(shape.lanes, std::max(subgroup_size, 8U)) && shape.slice >= 4 * shape.lanes &&
           shape.tile >= 4 * shape.packed() * shape.lanes &&
           // A chunk of `accumulate` gives every thread a whole vector to load.
           shape.tile * std::min(8, shape.slice / (4 * shape.packed())) >= shape.threads &&
           shape.block() * 8 >= shape.threads && std::cmp_less_equal(shared_bytes(shape), limits_.shared_memory_bytes);
  }

  static int shared_bytes(const Shape& shape) {
    const int vectors = shape.block() * std::max(9, shape.tile / (4 * shape.packed()) + 1) + shape.tile * 9;
    return 16 * vectors + 16 * shape.tile + 8 * shape.threads;
  }

  int registers(const Shape& shape) const {
    const int scores = shape.rows * shape.tile / shape.lanes, sums = shape.rows * shape.slice / shape.lanes;
    return kind_.products() * scores + kind_.sums() * sums + 8 * shape.rows + (kind_.aligned ? 52 : 68) +
           kind_.mask_registers(scores);
  }

  double cost(const Shape& shape) const {
    // For one word, beside a multiplication: a load from shared memory, and its way there.
    constexpr double kLoad = 2, kStage = 6;
    const double scoring = 1 + kLoad * (1.0 / shape.rows + 1.0 * shape.lanes / shape.tile) +
                           kStage * (1.0 / shape.tile + 1.0 / shape.block());
    const double summing = 1 + kLoad * (1.0 / shape.rows + 1.0 * shape.lanes / shape.slice) + kStage / shape.block();
    const double words = kind_.products() * kind_.head_size * scoring + kind_.sums() * shape.slice * summing;
    return static_cast<double>(ceil_div(kind_.head_size, shape.slice)) * (words / shape.packed() + 16);
  }

  AttentionTiles tiles_of(const Shape& shape) const { return tiles_of(shape, limits_.subgroup_size); }

  AttentionTiles tiles_of(const Shape& shape, uint32_t subgroup_size) const {
    AttentionTiles tiles{.cooperative = false,
                         .threads = shape.threads,
                         .subgroup_size = static_cast<int>(subgroup_size),
                         .depth = static_cast<int>(round_up(kind_.head_size, shape.slice)),
                         .block = shape.block(),
                         .tile = shape.tile,
                         .slice = shape.slice,
                         .frugal = !takes_timed_defaults(limits_),
                         .lanes = shape.lanes,
                         .dots = shape.dots};
    tiles.cost = cost(shape) * waiting_factor(limits_, tiles, registers(shape), shared_bytes(shape));
    return tiles;
  }

  const Capabilities& limits_;
  const AttentionKind& kind_;
};

}  // namespace

std::vector<AttentionTiles> plain_candidates(const Capabilities& limits, const AttentionKind& kind) {
  const Planner planner(limits, kind);
  const bool dots = kind.aligned &&
                    (kind.dtype == at::kHalf ? limits.float16_dot : kind.dtype == at::kBFloat16 && limits.bfloat16_dot);
  const int threads = limits.max_threads >= 256 ? 256 : 128;
  const uint32_t usual = limits.subgroup_size;
  std::vector<AttentionTiles> found;
  const auto offer = [&](const std::optional<AttentionTiles>& tiles) {
    if (tiles) found.push_back(*tiles);
  };
  offer(takes_timed_defaults(limits) && !dots ? planner.timed() : planner.cheapest(128, dots, usual));
  if (threads > 128) offer(planner.cheapest(threads, dots, usual));
  // Wider subgroups are on offer where they cost no registers. Some devices then issue twice the multiplications.
  if (limits.max_subgroup_size > usual && limits.max_subgroup_size <= 128 &&
      limits.registers(limits.max_subgroup_size) == limits.registers()) {
    offer(planner.cheapest(threads, dots, limits.max_subgroup_size));
  }
  std::ranges::stable_sort(found, {}, &AttentionTiles::cost);
  return found;
}

}  // namespace torch_vk::kernels
