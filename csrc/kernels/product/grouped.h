// Products of a mixture of experts: one dispatch for all the groups, whose bounds stay on the device.
#pragma once

#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

// What the offsets cut into groups. Mirrors grouped.glsl.
enum class Cut : uint8_t {
  rows,   // Group g of the rows of `a` and `out` meets matrix g of `b`. Rows past the last group become zero.
  inner,  // Matrix g of `out` is the sum over group g of the inner dimension.
};

// out = a @ b by groups. `ends` is contiguous int32, and says where each group ends.
void grouped_matmul(const Matrices& out, const Matrices& a, const Matrices& b, const at::Tensor& ends, Cut cut);

}  // namespace torch_vk::kernels
