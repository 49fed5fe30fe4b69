// Lets a kernel count and index in 32 bits where that is enough, and in 64 where it is not; see lib/offset.glsl.
#pragma once

#include "kernels/launch/layout.h"

namespace torch_vk::kernels {

// The largest count or offset that is handled in 32 bits. Tests lower it, to reach the other paths with small tensors.
int64_t index_limit();

// Appends arguments whose width depends on the variant.
class Offsets {
 public:
  // `largest` bounds every count and offset of the launch.
  explicit Offsets(int64_t largest) : wide_(largest > index_limit()) {}

  bool wide() const { return wide_; }
  Define define() const { return {"WIDE", wide_}; }

  // Each is an `Offset` to the shader.
  void add(ArgumentPack& arguments, std::initializer_list<int64_t> values) const {
    for (const int64_t value : values) wide_ ? arguments.add(value) : arguments.add(to_uint(value));
  }

  void add_divisors(ArgumentPack& arguments, c10::IntArrayRef values) const {
    for (const int64_t value : values)
      wide_ ? arguments.add(std::max<int64_t>(value, 1)) : arguments.add(Divisor(value));
  }

  // As the function of that name in layout.h.
  template <class Stride>
  void add_layout(ArgumentPack& arguments, c10::IntArrayRef sizes, int operands, Stride stride) const {
    if (!wide_) return kernels::add_layout(arguments, sizes, operands, stride);
    const auto rank = static_cast<int>(sizes.size());
    TORCH_INTERNAL_ASSERT(rank <= layout_capacity(rank));
    for (int dim = 0; dim < layout_capacity(rank); ++dim) {
      add_divisors(arguments, dim < rank ? sizes[dim] : 1);
      for (int operand = 0; operand < operands; ++operand) add(arguments, {dim < rank ? stride(operand, dim) : 0});
    }
  }

 private:
  bool wide_;
};

// The larger of a tensor's count of elements and its span, which differ if it has gaps or repeats.
inline int64_t reach(const at::TensorBase& tensor) { return std::max(tensor.numel(), element_span(tensor)); }

}  // namespace torch_vk::kernels
