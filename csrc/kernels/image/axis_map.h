// How one axis is resampled: a sparse matrix from source positions to target positions, packed for resample.glsl.
// The host computes it, because only there do positions round exactly as on the CPU.
#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

// `weight` times the source's element is a term of the target's.
struct Tap {
  int64_t target;
  int64_t source;
  double weight;
};

class AxisMap {
 public:
  // No two taps may join the same pair of positions.
  AxisMap(int64_t target_size, int64_t source_size, std::vector<Tap> taps, bool float64);

  int64_t target_size() const { return target_size_; }
  int64_t source_size() const { return source_size_; }
  // Every target's taps lie among this many consecutive sources. Zero: they do not, and the table lists them.
  int window() const { return window_; }
  // Whether every target is a copy of one source.
  bool picks() const { return picks_; }
  bool is_identity() const { return is_identity_; }
  // Sums too long for one thread are left as partial sums, which this further map adds up.
  const AxisMap* rest() const { return rest_.get(); }
  const LastingTable& table() const { return table_; }
  c10::ScalarType weight_dtype() const { return float64_ ? c10::kDouble : c10::kFloat; }

 private:
  using Bytes = std::vector<std::byte>;
  using Rows = std::vector<std::span<const Tap>>;

  void split_long_sums(Rows& rows, size_t length);
  Bytes pack_windows(const Rows& rows) const;
  Bytes pack_lists(const Rows& rows) const;
  void append_weight(Bytes& bytes, double weight) const;

  int64_t target_size_;
  int64_t source_size_;
  bool float64_;
  int window_ = 0;
  bool picks_ = false;
  bool is_identity_ = false;
  std::unique_ptr<AxisMap> rest_;
  LastingTable table_;
};

// A gradient flows through the transposed matrix.
enum class Direction : uint8_t { forward, backward };

// The map of `rule` for tensors of `dtype`. A rule is a small comparable value, with the members `input_size` and
// `output_size` and the method `std::vector<Tap> taps()`. Each thread remembers the latest maps.
template <class Rule>
std::shared_ptr<const AxisMap> axis_map(const Rule& rule, Direction direction, c10::ScalarType dtype) {
  constexpr size_t kMostMaps = 64;
  constexpr size_t kMostBytes = 32 << 20;
  using Key = std::tuple<Rule, Direction, bool>;
  using Entry = std::pair<Key, std::shared_ptr<const AxisMap>>;
  thread_local std::vector<Entry> cache;

  const bool float64 = c10::toRealValueType(dtype) == c10::kDouble;
  const Key key{rule, direction, float64};
  if (const auto found = std::ranges::find(cache, key, &Entry::first); found != cache.end()) return found->second;

  std::vector<Tap> taps = rule.taps();
  int64_t target_size = rule.output_size;
  int64_t source_size = rule.input_size;
  if (direction == Direction::backward) {
    for (Tap& tap : taps) std::swap(tap.target, tap.source);
    std::swap(target_size, source_size);
  }
  size_t bytes = 0;
  for (const Entry& entry : cache) bytes += entry.second->table().size();
  if (cache.size() == kMostMaps || bytes > kMostBytes) cache.clear();
  return cache.emplace_back(key, std::make_shared<AxisMap>(target_size, source_size, std::move(taps), float64)).second;
}

}  // namespace torch_vk::kernels
