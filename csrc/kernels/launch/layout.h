// Tells a shader where the elements of strided tensors are; see lib/layout.glsl.
#pragma once

#include <c10/util/ArrayRef.h>

#include <bit>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

// Divides numbers below 2^31 by a multiplication and a shift (Granlund and Montgomery, 1994).
struct Divisor {
  Divisor() : Divisor(1) {}
  // Zero counts as one, so that an empty dimension needs no case of its own.
  explicit Divisor(int64_t number)
      : value(std::max(to_uint(number), 1U)),
        shift(std::bit_width(value - 1)),
        multiplier(static_cast<uint32_t>((((uint64_t{1} << shift) - value) << 32) / value + 1)) {}

  uint32_t value;
  uint32_t shift;
  uint32_t multiplier;
};

// Kernels are compiled for a few capacities instead of every rank. More than 32 dimensions larger
// than one would not fit a 32-bit index.
constexpr int layout_capacity(size_t rank) { return rank <= 1 ? 1 : rank <= 4 ? 4 : rank <= 8 ? 8 : 32; }

// Appends what `DEFINE_LAYOUT(Name, layout_capacity(sizes.size()), operands)` declares. The innermost
// dimension comes first, and `stride(operand, dim)` counts elements.
template <class Stride>
void add_layout(ArgumentPack& arguments, c10::IntArrayRef sizes, int operands, Stride stride) {
  const auto rank = static_cast<int>(sizes.size());
  const int capacity = layout_capacity(rank);
  TORCH_INTERNAL_ASSERT(rank <= capacity);
  arguments.add(to_uint(rank));
  // The outermost dimension needs no division, but GLSL has no empty arrays.
  for (int dim = 0; dim < std::max(capacity - 1, 1); ++dim) {
    arguments.add(dim + 1 < rank ? Divisor(sizes[dim]) : Divisor());
  }
  for (int dim = 0; dim < capacity; ++dim) {
    for (int operand = 0; operand < operands; ++operand) arguments.add(dim < rank ? to_uint(stride(operand, dim)) : 0U);
  }
}

// What `DEFINE_LAYOUT(Name, kCapacity, kOperands)` declares, for a structure of arguments with a fixed shape.
template <size_t kCapacity, size_t kOperands>
struct FixedLayout {
  // The innermost dimension comes first.
  void add(int64_t size, const std::array<int64_t, kOperands>& operand_strides) {
    TORCH_INTERNAL_ASSERT(rank < kCapacity);
    if (rank + 1 < kCapacity) sizes[rank] = Divisor(size);
    std::ranges::transform(operand_strides, strides[rank++].begin(), to_uint);
  }

  uint32_t rank = 0;
  std::array<Divisor, std::max<size_t>(kCapacity - 1, 1)> sizes;
  std::array<std::array<uint32_t, kOperands>, kCapacity> strides{};
};

}  // namespace torch_vk::kernels
