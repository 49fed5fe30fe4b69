#include "kernels/linalg/spectrum.h"

#include "backend/tensor.h"
#include "kernels/linalg/block.h"

namespace torch_vk::kernels {
namespace {

// These mirror spectrum.glsl.
enum class Pass : uint8_t { poles, roots, weights, vectors };
constexpr int64_t kSlotBytes = 48;

// Fewer poles for a thread shorten each step of the bisection, and lengthen its reduction.
constexpr int64_t kPolesPerLane = 8;
constexpr int64_t kMostLanes = 64;

// Matrices that have been torn into parts, each of which is solved. Rows are padded to a power of two of slots.
struct Parts {
  bool singular;
  int64_t slots;
  at::Tensor values;
  // What tearing after each slot took away: a row with these two numbers, in that slot and the next.
  at::Tensor links_before, links_after;
  at::Tensor left, right;  // Each part's vectors.
};

at::Tensor padded(const at::Tensor& rows, int64_t slots) {
  at::Tensor result = rows.new_zeros({rows.size(0), power_above(slots)});
  result.slice(1, 0, rows.size(1)).copy_(rows);
  return result;
}

at::Tensor unit_vectors(const at::Tensor& values) { return values.new_ones({values.numel(), 1, 1}); }

// `update` has a row for each new vector, apart for the two halves.
at::Tensor join_vectors(const at::Tensor& halves, const at::Tensor& update) {
  return exact_product(halves, update.mT()).view({halves.size(0) / 2, 2 * halves.size(1), update.size(1)});
}

void join_pairs(Parts& parts) {
  static const Kernel kernel("spectrum", "linalg/spectrum.glsl");
  struct Arguments {
    Address values, links_before, links_after, vectors, left_update, right_update, slots;
    uint32_t pass, teams, slots_per_matrix, padded_slots, half_size, width, lanes, wants_left;
  };
  const int64_t half = parts.right.size(1), width = std::min(2 * half, parts.slots), teams = parts.values.numel();
  const auto options = parts.values.options();
  const at::Tensor slots = empty({teams, kSlotBytes}, options.dtype(at::kByte));
  const at::Tensor right_update = empty({parts.right.size(0), width, half}, options);
  const at::Tensor left_update = parts.left.defined() ? empty(right_update.sizes(), options) : right_update;
  const int64_t lanes = std::clamp<int64_t>(2 * half / kPolesPerLane, 1, kMostLanes);
  Launch launch(parts.values.device());
  for (const Pass pass : {Pass::poles, Pass::roots, Pass::weights, Pass::vectors}) {
    launch(
        kernel,
        {.threads = launch.threads(), .defines = {{"Data", parts.values.scalar_type()}, {"SINGULAR", parts.singular}}},
        {ceil_div(teams, launch.threads() / lanes)},
        Arguments{.values = launch.write(parts.values),
                  .links_before = launch.read(parts.links_before),
                  .links_after = launch.read(parts.links_after),
                  .vectors = launch.read(parts.right),
                  .left_update = launch.write(left_update),
                  .right_update = launch.write(right_update),
                  .slots = launch.write(slots),
                  .pass = static_cast<uint32_t>(pass),
                  .teams = to_uint(teams),
                  .slots_per_matrix = to_uint(parts.slots),
                  .padded_slots = to_uint(parts.values.size(1)),
                  .half_size = to_uint(half),
                  .width = to_uint(width),
                  .lanes = to_uint(lanes),
                  .wants_left = parts.left.defined()});
  }
  parts.right = join_vectors(parts.right, right_update);
  if (parts.left.defined()) parts.left = join_vectors(parts.left, left_update);
}

Spectrum join_all(Parts parts, int64_t order) {
  while (parts.right.size(1) < parts.slots) join_pairs(parts);
  const Span all{0, order};
  return {.values = parts.values.slice(1, 0, order),
          .left = parts.left.defined() ? block(parts.left, all, all) : at::Tensor(),
          .right = block(parts.right, all, all)};
}

}  // namespace

Spectrum tridiagonal_spectrum(const at::Tensor& diagonal, const at::Tensor& beside) {
  const int64_t order = diagonal.size(1);
  const at::Tensor links = padded(beside, order), sizes = links.abs(), roots = sizes.sqrt();
  const at::Tensor values = padded(diagonal, order).sub_(sizes);
  values.slice(1, 1).sub_(sizes.slice(1, 0, -1));
  Spectrum spectrum = join_all({.singular = false,
                                .slots = order,
                                .values = values,
                                .links_before = roots,
                                .links_after = roots.copysign(links),
                                .right = unit_vectors(values)},
                               order);
  spectrum.left = spectrum.right;
  return spectrum;
}

Spectrum bidiagonal_spectrum(const at::Tensor& diagonal, const at::Tensor& above, bool wants_left) {
  // With a column of zeros after the last, the whole matrix has the shape of its parts.
  const int64_t order = diagonal.size(1), slots = order + 1;
  const at::Tensor links = padded(diagonal, slots), vectors = unit_vectors(links);
  return join_all({.singular = true,
                   .slots = slots,
                   .values = links.new_zeros(links.sizes()),
                   .links_before = links,
                   .links_after = padded(above, slots),
                   .left = wants_left ? vectors : at::Tensor(),
                   .right = vectors},
                  order);
}

}  // namespace torch_vk::kernels
