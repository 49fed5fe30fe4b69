#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"

namespace torch_vk::kernels {
namespace {

void factor_diagonal_block(const at::Tensor& a, const at::Tensor& info, Span span) {
  static const Kernel kernel("cholesky", "linalg/cholesky.glsl");
  struct Arguments {
    BlockArguments a;
    Address info;
    uint32_t batches, order, team_size, first;
  };
  const at::Tensor diagonal = block(a, span, span);
  const int64_t order = span.size(), capacity = 2 * tile_elements(tile_order(a), tile_order(a));
  Launch launch(a.device());
  const uint32_t team_size =
      choose_team_size(launch, a.size(0), std::min(capacity / tile_elements(order, order), launch.threads() / order));
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Data", a.scalar_type()},
                      {"Real", c10::toRealValueType(a.scalar_type())},
                      {"Info", at::kInt},
                      {"CAPACITY", capacity}}},
         {ceil_div(a.size(0), launch.threads() / team_size)},
         Arguments{.a = {launch.write(diagonal), diagonal},
                   .info = launch.write(info),
                   .batches = to_uint(a.size(0)),
                   .order = to_uint(order),
                   .team_size = team_size,
                   .first = to_uint(span.begin)});
}

// Finishes these columns, from which the earlier ones have been subtracted.
void factor_columns(const at::Tensor& a, const at::Tensor& info, Span columns) {
  const int64_t order = a.size(1);
  if (columns.size() <= tile_order(a)) {
    factor_diagonal_block(a, info, columns);
    // The rest is X in X L^H = A, and so conj(L) X^T = A^T.
    const at::Tensor below = block(a, {columns.end, order}, columns);
    return solve_triangular(block(a, columns, columns).conj(), below.mT(), {});
  }
  const auto [left, right] = halves(columns);
  const Span rows{right.begin, order};
  factor_columns(a, info, left);
  subtract_product(block(a, rows, right), Matrices(block(a, rows, left)),
                   Matrices(block(a, right, left)).transposed().conjugated());
  factor_columns(a, info, right);
}

}  // namespace

void cholesky(const at::Tensor& a, const at::Tensor& info) {
  if (a.numel() == 0) return void(info.zero_());
  factor_columns(a, info, {0, a.size(1)});
}

}  // namespace torch_vk::kernels
