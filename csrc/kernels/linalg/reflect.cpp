#include "kernels/linalg/reflect.h"

#include "backend/tensor.h"
#include "kernels/launch/layout.h"
#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"

namespace torch_vk::kernels {
namespace {

// Wider blocks take fewer dispatches, and spend more on their triangles.
constexpr int64_t kReflectionsPerBlock = 256;
// Each reflection passes over the rest of its panel. Narrower panels take more dispatches, and fill fewer units.
constexpr int64_t kPanelWidth = 128;
// Fewer rows for a thread shorten its chain of loads, and lengthen the reductions.
constexpr int64_t kRowsPerLane = 4;
// The bytes of a row that neighbouring threads read together, where rows are contiguous.
constexpr int64_t kSectorBytes = 32;

Reflections no_reflections(const at::Tensor& a, int64_t rows, int64_t count) {
  return {a.new_zeros({a.size(0), count, rows}).mT(), empty({a.size(0), 1, count}, a.options())};
}

// Reflects the columns of `a` so that the column `x` would keep only its first row. Neither may overlap the other.
// With `found`, the reflection is recorded there as number `step`.
void reflect_columns(const at::Tensor& a, const at::Tensor& x, const Reflections* found = nullptr, int64_t step = 0) {
  static const Kernel kernel("reflect", "linalg/reflect.glsl");
  struct Arguments {
    BlockArguments a, x, vector, factor;
    Divisor teams_per_matrix;
    uint32_t teams, rows, columns, lanes, interleaved, conjugate;
  };
  const int64_t rows = x.size(1), teams_per_matrix = a.size(2) + (found != nullptr ? 1 : 0);
  const int64_t teams = x.size(0) * teams_per_matrix;
  Launch launch(x.device());
  const auto recorded = [&](const at::Tensor Reflections::* part, Span span) -> BlockArguments {
    if (found == nullptr) return {launch.read(x), x};
    const at::Tensor place = block(found->*part, span, {step, step + 1});
    return {launch.write(place), place};
  };
  const int64_t interleaved = a.stride(2) < a.stride(1) ? kSectorBytes / a.element_size() : 1;
  const int64_t wanted = power_above(ceil_div(rows, kRowsPerLane)) * interleaved;
  const uint32_t threads = widest_group(launch, wanted, a.element_size());
  const int64_t lanes = std::min<int64_t>(wanted, threads) / interleaved;
  launch(kernel,
         {.threads = threads, .defines = {{"Data", a.scalar_type()}, {"Real", c10::toRealValueType(a.scalar_type())}}},
         {ceil_div(teams, threads / lanes)},
         Arguments{.a = {launch.write(a), a},
                   .x = {launch.read(x), x},
                   .vector = recorded(&Reflections::vectors, {step, step + rows}),
                   .factor = recorded(&Reflections::factors, {0, 1}),
                   .teams_per_matrix = Divisor(teams_per_matrix),
                   .teams = to_uint(teams),
                   .rows = to_uint(rows),
                   .columns = to_uint(a.size(2)),
                   .lanes = to_uint(lanes),
                   .interleaved = to_uint(interleaved),
                   .conjugate = x.is_conj()});
}

// Takes the column, from the row `first` down, out of the columns to its right.
void clear_column(const at::Tensor& a, int64_t first, int64_t column, const Reflections& found) {
  const Span rows{first, a.size(1)};
  reflect_columns(block(a, rows, {column + 1, a.size(2)}), block(a, rows, {column, column + 1}), &found, column);
}

// Q is I - V T V^H, where T = inverse(I + diag(tau) S) diag(tau), and S is what lies above the diagonal of V^H V
// (Puglisi, 1992).
void reflect_block(const Reflections& q, const at::Tensor& x, bool adjoint) {
  const at::Tensor v = q.vectors.tril();
  v.diagonal(0, 1, 2).fill_(1);
  const at::Tensor factors = adjoint ? q.factors.mH() : q.factors.mT();
  const at::Tensor weights = exact_product(v.mH(), x).mul_(factors);
  solve_triangular(exact_product(v.mH(), v).mul_(factors), weights, {.upper = !adjoint, .unit = true});
  subtract_product(x, Matrices(v), Matrices(weights));
}

}  // namespace

void reflect(const Reflections& q, const at::Tensor& x, bool adjoint) {
  if (x.numel() == 0) return;
  const int64_t count = q.factors.size(2), blocks = ceil_div(count, kReflectionsPerBlock);
  for (int64_t step = 0; step < blocks; ++step) {
    const int64_t first = (adjoint ? step : blocks - 1 - step) * kReflectionsPerBlock;
    const int64_t end = std::min(first + kReflectionsPerBlock, count);
    reflect_block({q.vectors.slice(1, first).slice(2, first, end), q.factors.slice(2, first, end)}, x.slice(1, first),
                  adjoint);
  }
}

Reflections factor_qr(const at::Tensor& a) {
  const int64_t count = std::min(a.size(1), a.size(2));
  const Reflections q{a.slice(2, 0, count), empty({a.size(0), 1, count}, a.options())};
  for (int64_t first = 0; first < count && a.numel() > 0; first += kPanelWidth) {
    const Span rows{first, a.size(1)}, columns{first, std::min(first + kPanelWidth, a.size(2))};
    const at::Tensor panel = block(a, rows, columns);
    const int64_t steps = std::min(rows.size(), columns.size());
    const Reflections found = no_reflections(a, rows.size(), steps);
    for (int64_t step = 0; step < steps; ++step) clear_column(panel, step, step, found);
    panel.triu_(1).slice(2, 0, steps).add_(found.vectors);
    q.factors.slice(2, first, first + steps).copy_(found.factors);
    reflect(found, block(a, rows, {columns.end, a.size(2)}), /*adjoint=*/true);
  }
  return q;
}

Reflections tridiagonalize(const at::Tensor& a) {
  const int64_t order = a.size(1);
  const Reflections q = no_reflections(a, order - 1, order - 1);
  for (int64_t step = 0; step + 1 < order; ++step) {
    const Span rest{step + 1, order};
    clear_column(a, step + 1, step, q);
    // The transpose of A H is conj(H)^H A^T.
    reflect_columns(block(a, rest, rest).mT(), block(a, rest, {step, step + 1}).conj());
  }
  return q;
}

Bidiagonal bidiagonalize(const at::Tensor& a) {
  const int64_t order = a.size(2);
  const Bidiagonal b{no_reflections(a, a.size(1), order), no_reflections(a, order - 1, order - 1)};
  const at::Tensor transposed = a.mT();
  for (int64_t step = 0; step < order; ++step) {
    clear_column(a, step, step, b.left);
    if (step + 1 < order) clear_column(transposed, step + 1, step, b.right);
  }
  return b;
}

}  // namespace torch_vk::kernels
