#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"

namespace torch_vk::kernels {
namespace {

// Up to this many right-hand sides for each compute unit, time goes into dispatches rather than into reading `a`.
constexpr int64_t kFewSidesPerUnit = 2;

// Mirrors triangular_system.glsl.
struct Arguments {
  BlockArguments a, b;
  uint32_t problems, order, columns, width, team_size;
  uint32_t upper, unit, conjugate;
};

// A problem is `width` right-hand sides of one matrix.
Arguments describe(Launch& launch, const at::Tensor& a, const at::Tensor& b, Triangle triangle, int64_t width) {
  return {.a = {launch.read(a), a},
          .b = {launch.write(b), b},
          .problems = to_uint(b.size(0) * ceil_div(b.size(2), width)),
          .order = to_uint(b.size(1)),
          .columns = to_uint(b.size(2)),
          .width = to_uint(width),
          .team_size = launch.threads(),
          .upper = triangle.upper,
          .unit = triangle.unit,
          .conjugate = a.is_conj()};
}

void substitute_tiles(const at::Tensor& a, const at::Tensor& b, Triangle triangle) {
  static const Kernel kernel("solve_triangular", "linalg/triangular.glsl");
  const int64_t order = b.size(1), width = std::min(b.size(2), tile_order(a));
  const int64_t capacity = 2 * tile_elements(tile_order(a), tile_order(a));
  const int64_t elements = tile_elements(order, order) + tile_elements(order, width);
  Launch launch(a.device());
  Arguments arguments = describe(launch, a, b, triangle, width);
  arguments.team_size =
      choose_team_size(launch, arguments.problems, std::min(capacity / elements, launch.threads() / width));
  launch(kernel, {.threads = launch.threads(), .defines = {{"Data", a.scalar_type()}, {"CAPACITY", capacity}}},
         {ceil_div(arguments.problems, launch.threads() / arguments.team_size)}, arguments);
}

// Does nothing and returns false if the right-hand sides are too many or too long for a group each.
bool try_substituting_vectors(const at::Tensor& a, const at::Tensor& b, Triangle triangle) {
  static const Kernel kernel("solve_triangular_vector", "linalg/triangular_vector.glsl");
  Launch launch(a.device());
  const int64_t sides = b.size(0) * b.size(2);
  if (sides > kFewSidesPerUnit * launch.capabilities().compute_units || b.size(1) > launch.threads()) return false;
  launch(kernel, {.threads = launch.threads(), .defines = {{"Data", a.scalar_type()}}}, {sides},
         describe(launch, a, b, triangle, 1));
  return true;
}

}  // namespace

void solve_triangular(const at::Tensor& a, const at::Tensor& b, Triangle triangle) {
  if (b.numel() == 0) return;
  if (b.size(1) <= tile_order(a)) return substitute_tiles(a, b, triangle);
  if (try_substituting_vectors(a, b, triangle)) return;
  auto [first, second] = halves({0, b.size(1)});
  if (triangle.upper) std::swap(first, second);
  const Span columns{0, b.size(2)};
  const at::Tensor solved = block(b, first, columns), rest = block(b, second, columns);
  solve_triangular(block(a, first, first), solved, triangle);
  subtract_product(rest, Matrices(block(a, second, first)), Matrices(solved));
  solve_triangular(block(a, second, second), rest, triangle);
}

}  // namespace torch_vk::kernels
