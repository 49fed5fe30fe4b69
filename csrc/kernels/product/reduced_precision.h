// Runs float32 products on bfloat16 matrix units, once the user has lowered `torch.set_float32_matmul_precision`.
//
// "medium" rounds the operands to bfloat16. "high" splits each into a high and a low part, and sums the three products
// that matter by laying the parts side by side along the inner dimension. That keeps 16 bits, where TF32 has 11.
#pragma once

#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

// How many bfloat16 products replace this float32 one: 1 or 3, or 0 where that is not allowed or would not pay.
int bfloat16_terms(const Matrices& out, int64_t inner_size);

enum class Side : uint8_t { left, right };

// `operand` has the inner dimension as its columns, and so has the result, `terms` times as many.
at::Tensor to_bfloat16_terms(const Matrices& operand, int terms, Side side);

}  // namespace torch_vk::kernels
