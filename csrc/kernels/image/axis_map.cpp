#include "kernels/image/axis_map.h"

#include <cmath>

namespace torch_vk::kernels {
namespace {

// Each is a variant to compile. A wider window would take too many registers.
constexpr int kWindows[] = {1, 2, 3, 4, 6, 8};
// Longer sums are split, at the price of another pass.
constexpr size_t kLongestSum = 1024;

template <class T>
void append(std::vector<std::byte>& bytes, T value) {
  bytes.resize(bytes.size() + sizeof(T));
  std::memcpy(&bytes[bytes.size() - sizeof(T)], &value, sizeof(T));
}

void append_index(std::vector<std::byte>& bytes, int64_t index) { append(bytes, to_uint(index)); }

}  // namespace

AxisMap::AxisMap(int64_t target_size, int64_t source_size, std::vector<Tap> taps, bool float64)
    : target_size_(target_size), source_size_(source_size), float64_(float64) {
  const auto position = [](const Tap& tap) { return std::pair(tap.target, tap.source); };
  if (!std::ranges::is_sorted(taps, {}, position)) std::ranges::sort(taps, {}, position);
  Rows rows(target_size);
  size_t longest = 0;
  for (const Tap& tap : taps) {
    std::span<const Tap>& row = rows[tap.target];
    row = {row.empty() ? &tap : row.data(), row.size() + 1};
    longest = std::max(longest, row.size());
  }
  if (longest > kLongestSum)
    split_long_sums(rows, static_cast<size_t>(std::min<double>(std::sqrt(longest), kLongestSum)));

  picks_ = std::ranges::all_of(rows, [](auto row) { return row.size() == 1 && row[0].weight == 1; });
  is_identity_ = picks_ && target_size == source_size &&
                 std::ranges::all_of(taps, [](const Tap& tap) { return tap.target == tap.source; });
  int64_t span = 1;
  for (const std::span<const Tap> row : rows) {
    if (!row.empty()) span = std::max(span, row.back().source - row.front().source + 1);
  }
  const auto* window = std::ranges::lower_bound(kWindows, span);
  if (window != std::end(kWindows) && *window <= source_size) window_ = *window;
  table_ = LastingTable(window_ > 0 ? pack_windows(rows) : pack_lists(rows));
}

void AxisMap::split_long_sums(Rows& rows, size_t length) {
  Rows pieces;
  std::vector<Tap> sums;
  for (const std::span<const Tap> row : rows) {
    for (size_t first = 0; first < row.size(); first += length) {
      sums.push_back({.target = row[0].target, .source = std::ssize(pieces), .weight = 1});
      pieces.push_back(row.subspan(first, std::min(length, row.size() - first)));
    }
  }
  rest_ = std::make_unique<AxisMap>(target_size_, std::ssize(pieces), std::move(sums), float64_);
  target_size_ = std::ssize(pieces);
  rows = std::move(pieces);
}

// An array of the shader's `Window`.
AxisMap::Bytes AxisMap::pack_windows(const Rows& rows) const {
  std::vector<int64_t> firsts(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const int64_t previous = i > 0 ? firsts[i - 1] : 0;
    firsts[i] = rows[i].empty() ? previous : std::min(rows[i].front().source, source_size_ - window_);
  }
  std::vector<int64_t> following(firsts);
  for (int64_t i = std::ssize(rows) - 2; i >= 0; --i) {
    const int64_t step = firsts[i + 1] - firsts[i];
    following[i] = step == 0 ? following[i + 1] : step > 0 && step < window_ ? firsts[i] + window_ : firsts[i + 1];
  }
  Bytes bytes;
  for (size_t i = 0; i < rows.size(); ++i) {
    append_index(bytes, firsts[i]);
    append_index(bytes, following[i]);
    auto tap = rows[i].begin();
    for (int64_t source = firsts[i]; source < firsts[i] + window_; ++source) {
      // Negative zero marks a source that is no tap; adding zero keeps real weights from looking like it.
      append_weight(bytes, tap != rows[i].end() && tap->source == source ? (tap++)->weight + 0.0 : -0.0);
    }
  }
  return bytes;
}

// Where each target's list begins and ends, counted in `Term`s from the start of the table, and then the terms.
AxisMap::Bytes AxisMap::pack_lists(const Rows& rows) const {
  Bytes bytes;
  const int64_t term_bytes = float64_ ? 16 : 8;
  const int64_t first_term = ceil_div(std::ssize(rows) * 8, term_bytes);
  int64_t next = first_term;
  for (const std::span<const Tap> row : rows) {
    append_index(bytes, next);
    append_index(bytes, next += std::ssize(row));
  }
  bytes.resize(first_term * term_bytes);
  for (const std::span<const Tap> row : rows) {
    for (const Tap& tap : row) {
      append_weight(bytes, tap.weight);
      append_index(bytes, tap.source);
      bytes.resize(round_up(std::ssize(bytes), term_bytes));
    }
  }
  return bytes;
}

void AxisMap::append_weight(Bytes& bytes, double weight) const {
  float64_ ? append(bytes, weight) : append(bytes, static_cast<float>(weight));
}

}  // namespace torch_vk::kernels
