// Bounds what one submission holds, since desktop drivers reset a GPU that spends seconds on one.
#pragma once

#include <algorithm>
#include <array>

#include "runtime/address.h"

namespace torch_vk::runtime {

// Bounds the time of many small commands, whose bytes say nothing of it.
constexpr size_t kMaxSubmittedCommands = 512;

// A command's time, as the bytes that the device could move in it. The ratio is that of a weak integrated GPU.
inline size_t estimate_work(std::span<const Access> accesses, double multiplications = 0) {
  constexpr double kMultiplicationsPerByte = 8;
  return total_bytes(accesses) + static_cast<size_t>(multiplications / kMultiplicationsPerByte);
}

// A box of groups within a grid.
struct GridPart {
  std::array<uint32_t, 3> first{};
  std::array<uint32_t, 3> count{};
};

// Calls `visit` with boxes of at most `largest` that cover `whole`.
template <class Visit>
void for_each_part(const GridPart& whole, const std::array<uint32_t, 3>& largest, Visit visit) {
  const auto count = [&](size_t axis, uint32_t done) { return std::min(largest[axis], whole.count[axis] - done); };
  for (uint32_t z = 0; z < whole.count[2]; z += count(2, z)) {
    for (uint32_t y = 0; y < whole.count[1]; y += count(1, y)) {
      for (uint32_t x = 0; x < whole.count[0]; x += count(0, x)) {
        visit(GridPart{.first = {whole.first[0] + x, whole.first[1] + y, whole.first[2] + z},
                       .count = {count(0, x), count(1, y), count(2, z)}});
      }
    }
  }
}

// Calls `visit` with parts of a grid and their shares of `work`, each within `limit` unless it is a single group.
template <class Visit>
void split_work(const std::array<uint32_t, 3>& groups, size_t work, size_t limit, Visit visit) {
  if (work <= limit) return visit(GridPart{.count = groups}, work);
  const auto volume = [](const std::array<uint32_t, 3>& box) { return static_cast<double>(box[0]) * box[1] * box[2]; };
  const double work_per_group = static_cast<double>(work) / volume(groups);
  double room = static_cast<double>(limit) / work_per_group;
  std::array<uint32_t, 3> largest{};
  for (size_t axis = 0; axis < 3; ++axis) {
    largest[axis] = static_cast<uint32_t>(std::max(1.0, std::min<double>(room, groups[axis])));
    room /= largest[axis];
  }
  for_each_part({.count = groups}, largest,
                [&](const GridPart& part) { visit(part, static_cast<size_t>(work_per_group * volume(part.count))); });
}

}  // namespace torch_vk::runtime
