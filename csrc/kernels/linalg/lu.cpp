#include "backend/tensor.h"
#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"

namespace torch_vk::kernels {
namespace {

constexpr int64_t kWidestPanel = 32;

// One group reads a whole panel for each of its columns, best from its own cache. Narrower panels take more dispatches.
constexpr int64_t panel_width(int64_t rows) {
  if (rows <= 256) return kWidestPanel;
  return rows <= 1024 ? 16 : 8;
}

struct Factorization {
  const at::Tensor &a, &pivots, &info;
  bool pivoting;
};

// How many rows of a panel a group can keep in shared memory, beside what every thread has there.
uint32_t staged_rows(const Launch& launch, int64_t element_bytes) {
  const int64_t fitting = launch.capabilities().shared_memory_bytes / ((kWidestPanel + 4) * element_bytes);
  return power_below(std::min<int64_t>(fitting, launch.threads()));
}

void factor_panel(const Factorization& lu, Span columns) {
  static const Kernel kernel("lu_panel", "linalg/lu_panel.glsl");
  struct Arguments {
    BlockArguments a;
    Address pivots, info;
    uint32_t batches, rows, columns, team_size, first, pivots_per_matrix, pivoting;
  };
  const at::Tensor panel = block(lu.a, {columns.begin, lu.a.size(1)}, columns);
  const int64_t batches = panel.size(0), rows = panel.size(1);
  Launch launch(panel.device());
  const uint32_t most_staged = staged_rows(launch, panel.element_size());
  const bool staged = rows <= most_staged;
  const uint32_t threads = staged ? most_staged : widest_group(launch, rows, panel.element_size());
  const int64_t team_size = std::min<int64_t>(power_above(rows), threads);
  launch(kernel,
         {.threads = threads,
          .defines = {{"Data", panel.scalar_type()},
                      {"Real", c10::toRealValueType(panel.scalar_type())},
                      {"Index", at::kInt},
                      {"STAGED", staged ? kWidestPanel : 0}}},
         {ceil_div(batches, threads / team_size)},
         Arguments{.a = {launch.write(panel), panel},
                   .pivots = launch.write(lu.pivots),
                   .info = launch.write(lu.info),
                   .batches = to_uint(batches),
                   .rows = to_uint(rows),
                   .columns = to_uint(columns.size()),
                   .team_size = to_uint(team_size),
                   .first = to_uint(columns.begin),
                   .pivots_per_matrix = to_uint(lu.pivots.size(-1)),
                   .pivoting = lu.pivoting});
}

void swap_rows_beside(const Factorization& lu, Span panel) {
  static const Kernel kernel("swap_rows", "linalg/swap_rows.glsl");
  struct Arguments {
    BlockArguments a;
    Address pivots;
    uint32_t count, columns, first, width, pivots_per_matrix;
  };
  // Each thread waits on scattered loads, so small groups spread them over the device.
  constexpr uint32_t kThreads = 64;
  const int64_t columns = lu.a.size(2) - panel.size(), count = lu.a.size(0) * columns;
  Launch launch(lu.a.device());
  launch(kernel, {.threads = kThreads, .defines = {{"Data", lu.a.scalar_type()}, {"Index", at::kInt}}},
         {ceil_div(count, kThreads)},
         Arguments{.a = {launch.write(lu.a), lu.a},
                   .pivots = launch.read(lu.pivots),
                   .count = to_uint(count),
                   .columns = to_uint(columns),
                   .first = to_uint(panel.begin),
                   .width = to_uint(panel.size()),
                   .pivots_per_matrix = to_uint(lu.pivots.size(-1))});
}

// Applies the finished columns `left` to the columns `right`.
void eliminate(const at::Tensor& a, Span left, Span right) {
  const at::Tensor upper = block(a, left, right);
  const Span below{left.end, a.size(1)};
  solve_triangular(block(a, left, left), upper, {.unit = true});
  subtract_product(block(a, below, right), Matrices(block(a, below, left)), Matrices(upper));
}

// Finishes these columns, to which the earlier ones have been applied.
void factor_columns(const Factorization& lu, Span columns) {
  if (columns.size() <= panel_width(lu.a.size(1) - columns.begin)) {
    factor_panel(lu, columns);
    if (lu.pivoting) swap_rows_beside(lu, columns);
    return;
  }
  const auto [left, right] = halves(columns);
  factor_columns(lu, left);
  eliminate(lu.a, left, right);
  factor_columns(lu, right);
}

}  // namespace

void lu(const at::Tensor& a, const at::Tensor& pivots, const at::Tensor& info, bool pivoting) {
  if (a.numel() == 0) return void(info.zero_());
  const Span square{0, std::min(a.size(1), a.size(2))};
  factor_columns({.a = a, .pivots = pivots, .info = info, .pivoting = pivoting}, square);
  if (square.end < a.size(2)) eliminate(a, square, {square.end, a.size(2)});
}

at::Tensor pivot_permutation(const char* name, const at::Tensor& pivots, int64_t rows, bool inverse) {
  static const Kernel kernel("pivot_permutation", "linalg/permutation.glsl");
  struct Arguments {
    Address pivots, permutation;
    Bounds bounds;
    uint32_t count, rows, swaps, inverse;
  };
  TORCH_CHECK(pivots.size(-1) <= rows, name, ": got ", pivots.size(-1), " pivots for a matrix of ", rows, " rows");
  const at::Tensor dense = pivots.contiguous();
  at::DimVector sizes(pivots.sizes());
  sizes.back() = rows;
  at::Tensor permutation = empty(sizes, pivots.options().dtype(at::kLong));
  Launch launch(pivots.device());
  launch(kernel, {.threads = launch.threads(), .defines = {{"Index", at::kInt}, {"Position", at::kLong}}},
         {ceil_div(permutation.numel(), launch.threads())},
         Arguments{.pivots = launch.read(dense),
                   .permutation = launch.write(permutation),
                   .bounds = launch.bounds(name),
                   .count = to_uint(permutation.numel()),
                   .rows = to_uint(rows),
                   .swaps = to_uint(pivots.size(-1)),
                   .inverse = inverse});
  return permutation;
}

}  // namespace torch_vk::kernels
