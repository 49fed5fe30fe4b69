#include "kernels/attention/matrix_layout.h"

#include <ATen/core/Tensor.h>

#include <bit>
#include <map>
#include <mutex>
#include <span>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "kernels/tuning/aside.h"

namespace torch_vk::kernels {
namespace {

// These mirror matrix_layout.glsl. A position is `row * kSide + column`.
constexpr unsigned kSide = 16;
constexpr unsigned kMostElements = 16;

using Steps = std::vector<unsigned>;  // What each bit of a number adds to something.

// Shaders read steps from a template parameter, as up to eight entries of four bits.
uint32_t table(const Steps& steps) {
  uint32_t packed = 0;
  for (int bit = 0; const unsigned step : steps) packed |= step << 4 * bit++;
  return packed;
}

unsigned spread(const Steps& steps, unsigned number) {
  unsigned total = 0;
  for (int bit = 0; const unsigned step : steps) total += (number >> bit++ & 1U) * step;
  return total;
}

// How the rows of a matrix, or its columns, are dealt to the threads.
struct Axis {
  int count() const { return 1 << offsets.size(); }

  // How many neighbours a thread holds, as far as one access moves them.
  int run() const {
    int bits = 0;
    while (bits < std::min<int>(std::ssize(offsets), 3) && offsets[bits] == 1U << bits) ++bits;
    return 1 << bits;
  }

  Steps lanes;     // From a lane to its first index.
  Steps offsets;   // From the count of a thread's own indices to their distance from the first.
  Steps elements;  // From that count to the element's number.
};

struct Share {
  Share transposed() const { return {.rows = columns, .columns = rows}; }
  int elements() const { return rows.count() * columns.count(); }

  Axis rows, columns;
};

// `unit` is what one index adds to a position.
Axis axis_of(const Steps& lanes, const Steps& elements, unsigned unit) {
  Axis axis;
  for (const unsigned step : lanes) axis.lanes.push_back(step / unit % kSide);
  for (unsigned offset = 1; offset < kSide; offset *= 2) {
    const auto found = std::ranges::find(elements, offset * unit);
    if (found == elements.end()) continue;
    axis.offsets.push_back(offset);
    axis.elements.push_back(1U << (found - elements.begin()));
  }
  return axis;
}

// From one matrix of the probe's result. Lanes may hold copies of each other's elements.
std::optional<Share> share_of(std::span<const int> positions, unsigned rows, unsigned columns) {
  const auto length = static_cast<unsigned>(kMostElements - std::ranges::count(positions.first(kMostElements), -1));
  if (!std::has_single_bit(length)) return std::nullopt;
  Steps lanes, elements;
  for (size_t at = kMostElements; at < positions.size(); at *= 2) lanes.push_back(positions[at]);
  for (size_t at = 1; at < length; at *= 2) elements.push_back(positions[at]);

  unsigned missing = (rows - 1) * kSide + columns - 1;
  const auto claim = [&](unsigned step) {
    return std::has_single_bit(step) && (std::exchange(missing, missing & ~step) & step) != 0;
  };
  if (!std::ranges::all_of(lanes, [&](unsigned step) { return step == 0 || claim(step); }) ||
      !std::ranges::all_of(elements, claim) || missing != 0) {
    return std::nullopt;
  }
  for (unsigned at = 0; at < positions.size(); ++at) {
    const unsigned element = at % kMostElements;
    if (element >= length) continue;
    if (std::cmp_not_equal(positions[at], spread(lanes, at / kMostElements) + spread(elements, element))) {
      return std::nullopt;
    }
  }
  return Share{.rows = axis_of(lanes, elements, kSide), .columns = axis_of(lanes, elements, 1)};
}

std::optional<MatrixLayout> describe(std::span<const int> positions, runtime::MatrixShape shape, uint32_t lanes) {
  const size_t size = positions.size() / 3;
  const std::optional<Share> product = share_of(positions.first(size), shape.m, shape.n);
  // Row sums would count a copy twice.
  if (!product || product->elements() * lanes != shape.m * shape.n) return std::nullopt;
  // A softmax costs a thread registers and shuffles for each row that it has a share of.
  const bool flipped = product->columns.count() < product->rows.count();
  const std::optional<Share> operand = flipped ? share_of(positions.last(size), shape.k, shape.n)
                                               : share_of(positions.subspan(size, size), shape.m, shape.k);
  const uint32_t height = flipped ? shape.n : shape.m, width = flipped ? shape.m : shape.n;
  if (!operand || width < 8 || shape.k < width) return std::nullopt;

  const Share sum = flipped ? product->transposed() : *product;
  const Share held = flipped ? operand->transposed() : *operand;
  const bool converts = held.rows.lanes == sum.rows.lanes && held.columns.lanes == sum.columns.lanes;
  return MatrixLayout{.flipped = flipped,
                      .height = static_cast<int>(height),
                      .width = static_cast<int>(width),
                      .inner = static_cast<int>(shape.k),
                      .sum_registers = sum.elements(),
                      .held_registers = held.elements() / 2,
                      .converts_in_registers = converts,
                      .defines = {
                          {"MATRIX_M", shape.m},
                          {"MATRIX_N", shape.n},
                          {"MATRIX_K", shape.k},
                          {"FLIPPED", flipped},
                          {"CONVERTS_IN_REGISTERS", converts},
                          {"SUM_LANE_ROWS", table(sum.rows.lanes)},
                          {"SUM_LANE_COLUMNS", table(sum.columns.lanes)},
                          {"SUM_OWN_ROWS", sum.rows.count()},
                          {"SUM_OWN_COLUMNS", sum.columns.count()},
                          {"SUM_ROW_OFFSETS", table(sum.rows.offsets)},
                          {"SUM_COLUMN_OFFSETS", table(sum.columns.offsets)},
                          {"SUM_ROW_ELEMENTS", table(sum.rows.elements)},
                          {"SUM_COLUMN_ELEMENTS", table(sum.columns.elements)},
                          {"SUM_RUN", sum.columns.run()},
                          {"HELD_LANE_ROWS", table(held.rows.lanes)},
                          {"HELD_LANE_COLUMNS", table(held.columns.lanes)},
                          {"HELD_OWN_ROWS", held.rows.count()},
                          {"HELD_OWN_COLUMNS", held.columns.count()},
                          {"HELD_ROW_OFFSETS", table(held.rows.offsets)},
                          {"HELD_COLUMN_OFFSETS", table(held.columns.offsets)},
                          {"HELD_ROW_ELEMENTS", table(held.rows.elements)},
                          {"HELD_COLUMN_ELEMENTS", table(held.columns.elements)},
                          {"HELD_RUN", held.columns.run()},
                      }};
}

std::optional<MatrixLayout> probe(c10::Device device, c10::ScalarType dtype) {
  static const Kernel kernel("matrix_layout", "attention/matrix_layout.glsl");
  Launch launch(device);
  const Capabilities& limits = launch.capabilities();
  const runtime::MatrixShape shape = dtype == at::kHalf ? limits.float16_matrix : limits.bfloat16_matrix;
  if (!shape) return std::nullopt;

  const at::Tensor found = empty({3, limits.subgroup_size, kMostElements}, at::TensorOptions(device).dtype(at::kInt));
  launch(kernel,
         {.threads = limits.subgroup_size,
          .defines = {{"Data", dtype},
                      {"Position", at::kInt},
                      {"MATRIX_M", shape.m},
                      {"MATRIX_N", shape.n},
                      {"MATRIX_K", shape.k}}},
         {}, launch.write(found));
  const at::Tensor on_host = found.cpu();
  return describe(std::span(on_host.const_data_ptr<int>(), on_host.numel()), shape, limits.subgroup_size);
}

}  // namespace

const std::optional<MatrixLayout>& matrix_layout(c10::Device device, c10::ScalarType dtype) {
  static std::mutex mutex;
  // A device's revised capabilities lie elsewhere, and may name other matrices.
  static std::map<std::pair<const Capabilities*, c10::ScalarType>, std::optional<MatrixLayout>> known;
  const std::pair key(&capabilities(device), dtype);
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  const bool is_half = dtype == at::kHalf || dtype == at::kBFloat16;
  auto layout = is_half ? tuning::aside(device.index(), [&] { return probe(device, dtype); }) : std::nullopt;
  return known.try_emplace(key, std::move(layout)).first->second;
}

}  // namespace torch_vk::kernels
