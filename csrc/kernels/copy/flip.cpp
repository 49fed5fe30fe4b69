#include "kernels/copy/flip.h"

#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

constexpr int64_t kSteps = 4;

// Where the innermost dimension is dense and not reversed, several elements can move at once.
int64_t unit_bytes(const at::TensorIteratorBase& iter) {
  const int64_t itemsize = iter.element_size(0);
  uint64_t bits = 16 | iter.shape()[0] * itemsize;
  for (const int operand : {0, 1}) {
    if (iter.strides(operand)[0] != itemsize) return itemsize;
    bits |= address_of(iter.data_ptr(operand));
    for (const int64_t stride : iter.strides(operand).slice(1)) bits |= stride;
  }
  return int64_t{1} << std::countr_zero(bits);
}

// How many bytes an operand reaches before its first element, and in all.
std::pair<int64_t, int64_t> reach(const at::TensorIteratorBase& iter, int operand) {
  int64_t before = 0;
  int64_t after = iter.element_size(operand);
  for (int dim = 0; dim < iter.ndim(); ++dim) {
    const int64_t bytes = (iter.shape()[dim] - 1) * iter.strides(operand)[dim];
    (bytes < 0 ? before : after) += std::abs(bytes);
  }
  return {before, before + after};
}

}  // namespace

void flip(at::TensorIteratorBase& iter) {
  static const Kernel kernel("flip", "copy/flip.glsl");
  if (!iter.can_use_32bit_indexing()) {
    for (at::TensorIterator& part : iter.with_32bit_indexing()) flip(part);
    return;
  }
  const int64_t unit = unit_bytes(iter);
  const int64_t per_unit = unit / iter.element_size(0);
  at::DimVector sizes(iter.shape());
  sizes[0] /= per_unit;
  const int64_t count = iter.numel() / per_unit;

  Launch launch(iter.device());
  ArgumentPack arguments;
  const auto [before, bytes] = reach(iter, 0);
  arguments.add(launch.write(static_cast<std::byte*>(iter.data_ptr(0)) - before, bytes) + before);
  arguments.add(launch.read(iter.data_ptr(1), reach(iter, 1).second));
  arguments.add(to_uint(count));
  add_layout(arguments, sizes, 3, [&](int operand, int dim) {
    const int64_t stride = iter.strides(operand / 2)[dim] * (dim == 0 ? per_unit : 1) / unit;
    return std::max<int64_t>(operand == 1 ? -stride : stride, 0);
  });
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"UNIT", unit}, {"STEPS", kSteps}, {"RANK", layout_capacity(sizes.size())}}},
         {ceil_div(count, launch.threads() * kSteps)}, arguments);
}

}  // namespace torch_vk::kernels
