#include "kernels/attention/matrix_layout.h"

#include <ATen/core/Tensor.h>

#include <bit>
#include <map>
#include <mutex>
#include <set>
#include <span>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {
namespace {

// Shaders read small tables from template parameters, as eight entries of four bits.
constexpr size_t kTableEntries = 8;
constexpr int kEntryLimit = 16;

template <class Range, class Entry>
uint32_t table(const Range& keys, Entry entry) {
  uint32_t packed = 0;
  for (int shift = 0; const int key : keys) packed |= static_cast<uint32_t>(entry(key)) << 4 * shift++;
  return packed;
}

// For each thread and each of its elements, `row * side + column`; negative if threads hold duplicates.
struct Positions {
  int at(int lane, int element) const { return all[lane * elements + element]; }

  // Which element of the first thread is at `position`, or `elements` if none is.
  int element_at(int position) const {
    return static_cast<int>(std::ranges::find(all.first(elements), position) - all.begin());
  }

  // Whether every position is that of the first thread's element, plus one bit for each bit of the lane.
  bool is_regular() const {
    std::set<int> seen;
    for (int index = 0; index < std::ssize(all); ++index) {
      int expected = at(0, index % elements);
      for (int bit = 1; bit <= index / elements; bit *= 2) {
        if (!std::has_single_bit(static_cast<unsigned>(at(bit, 0)))) return false;
        if ((index / elements & bit) != 0) expected |= at(bit, 0);
      }
      if (all[index] != expected || expected < 0 || !seen.insert(expected).second) return false;
    }
    return at(0, 0) == 0;
  }

  // Whether an element's number is a sum of what its row and its column contribute.
  bool is_grid(const std::set<int>& rows, const std::set<int>& columns, int side) const {
    return std::ranges::all_of(rows, [&](int row) {
      return std::ranges::all_of(columns, [&](int column) {
        const int element = element_at(row * side + column);
        return element < elements && element == element_at(row * side) + element_at(column);
      });
    });
  }

  std::span<const int> all;
  int elements;
};

std::optional<MatrixLayout> describe(const Positions& sum, const Positions& operand, int side, int lanes) {
  if (!sum.is_regular()) return std::nullopt;
  std::set<int> rows, columns;
  for (int element = 0; element < sum.elements; ++element) {
    rows.insert(sum.at(0, element) / side);
    columns.insert(sum.at(0, element) % side);
  }
  if (std::max(rows.size(), columns.size()) > kTableEntries || !sum.is_grid(rows, columns, side)) return std::nullopt;

  std::vector<int> lane_bits;
  for (int bit = 1; bit < lanes; bit *= 2) lane_bits.push_back(bit);
  const bool converts = operand.is_regular() && operand.is_grid(rows, columns, side) &&
                        std::ranges::all_of(lane_bits, [&](int bit) { return operand.at(bit, 0) == sum.at(bit, 0); });
  const Positions& left = converts ? operand : sum;
  return MatrixLayout{.side = side,
                      .converts_in_registers = converts,
                      .defines = {
                          {"HELD_ROWS", rows.size()},
                          {"HELD_COLUMNS", columns.size()},
                          {"ROW_OFFSETS", table(rows, std::identity())},
                          {"COLUMN_OFFSETS", table(columns, std::identity())},
                          {"LANE_ROWS", table(lane_bits, [&](int bit) { return sum.at(bit, 0) / side; })},
                          {"LANE_COLUMNS", table(lane_bits, [&](int bit) { return sum.at(bit, 0) % side; })},
                          {"SUM_ROW_ELEMENTS", table(rows, [&](int row) { return sum.element_at(row * side); })},
                          {"SUM_COLUMN_ELEMENTS", table(columns, [&](int column) { return sum.element_at(column); })},
                          {"LEFT_ROW_ELEMENTS", table(rows, [&](int row) { return left.element_at(row * side); })},
                          {"LEFT_COLUMN_ELEMENTS", table(columns, [&](int column) { return left.element_at(column); })},
                          {"CONVERTS_IN_REGISTERS", converts},
                          {"RUN", columns.contains(1) ? 2 : 1},
                          {"MATRIX_M", side},
                          {"MATRIX_N", side},
                          {"MATRIX_K", side},
                      }};
}

std::optional<MatrixLayout> probe(c10::Device device, c10::ScalarType dtype) {
  static const Kernel kernel("matrix_layout", "attention/matrix_layout.glsl");
  Launch launch(device);
  const Capabilities& limits = launch.capabilities();
  const runtime::MatrixShape shape = dtype == at::kHalf ? limits.float16_matrix : limits.bfloat16_matrix;
  if ((shape.m != 8 && shape.m != 16) || shape.n != shape.m || shape.k != shape.m) return std::nullopt;
  const auto side = static_cast<int>(shape.m);
  const auto lanes = static_cast<int>(limits.subgroup_size);
  const int size = side * side;
  if (size < lanes || size / lanes > kEntryLimit) return std::nullopt;

  const at::Tensor found = empty({2, size}, at::TensorOptions(device).dtype(at::kInt));
  launch(kernel,
         {.threads = limits.subgroup_size,
          .defines =
              {{"Data", dtype}, {"Position", at::kInt}, {"MATRIX_M", side}, {"MATRIX_N", side}, {"MATRIX_K", side}}},
         {}, launch.write(found));
  const at::Tensor on_host = found.cpu();
  const std::span positions(on_host.const_data_ptr<int>(), on_host.numel());
  return describe({positions.first(size), size / lanes}, {positions.last(size), size / lanes}, side, lanes);
}

}  // namespace

const std::optional<MatrixLayout>& matrix_layout(c10::Device device, c10::ScalarType dtype) {
  static std::mutex mutex;
  static std::map<std::pair<c10::DeviceIndex, c10::ScalarType>, std::optional<MatrixLayout>> known;
  const std::pair key(device.index(), dtype);
  std::unique_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  // A wait may call into Python, so no lock is held.
  lock.unlock();
  auto layout = dtype == at::kHalf || dtype == at::kBFloat16 ? probe(device, dtype) : std::nullopt;
  lock.lock();
  return known.try_emplace(key, std::move(layout)).first->second;
}

}  // namespace torch_vk::kernels
