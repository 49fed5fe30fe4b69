#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"

namespace torch_vk::kernels {
namespace {

void substitute(const at::Tensor& a, const at::Tensor& b, Triangle triangle) {
  static const Kernel kernel("solve_triangular", "linalg/triangular.glsl");
  struct Arguments {
    BlockArguments a, b;
    uint32_t problems, order, columns, width, lanes;
    uint32_t upper, unit, conjugate;
  };
  const int64_t order = b.size(1), columns = b.size(2), width = std::min(columns, tile_order(a));
  const int64_t problems = b.size(0) * ceil_div(columns, width);
  const int64_t capacity = 2 * tile_elements(tile_order(a), tile_order(a));
  const int64_t elements = tile_elements(order, order) + tile_elements(order, width);
  Launch launch(a.device());
  const uint32_t lanes = team_size(launch, problems, std::min(capacity / elements, launch.threads() / width));
  launch(kernel, {.threads = launch.threads(), .defines = {{"Data", a.scalar_type()}, {"CAPACITY", capacity}}},
         {ceil_div(problems, launch.threads() / lanes)},
         Arguments{.a = {launch.read(a), a},
                   .b = {launch.write(b), b},
                   .problems = to_uint(problems),
                   .order = to_uint(order),
                   .columns = to_uint(columns),
                   .width = to_uint(width),
                   .lanes = lanes,
                   .upper = triangle.upper,
                   .unit = triangle.unit,
                   .conjugate = a.is_conj()});
}

}  // namespace

void solve_triangular(const at::Tensor& a, const at::Tensor& b, Triangle triangle) {
  if (b.numel() == 0) return;
  if (b.size(1) <= tile_order(a)) return substitute(a, b, triangle);
  auto [first, second] = halves({0, b.size(1)});
  if (triangle.upper) std::swap(first, second);
  const Span columns{0, b.size(2)};
  const at::Tensor solved = block(b, first, columns), rest = block(b, second, columns);
  solve_triangular(block(a, first, first), solved, triangle);
  subtract_product(rest, Matrices(block(a, second, first)), Matrices(solved));
  solve_triangular(block(a, second, second), rest, triangle);
}

}  // namespace torch_vk::kernels
