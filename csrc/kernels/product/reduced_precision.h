// Runs float32 products and convolutions on bfloat16 matrix units, once the user has lowered
// `torch.set_float32_matmul_precision`.
//
// "medium" rounds the operands to bfloat16. "high" splits each into a high and a low part, and sums the three products
// that matter by laying the parts side by side along the inner dimension. That keeps 16 bits, where TF32 has 11.
#pragma once

#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

// How many bfloat16 products replace a float32 one: 1 or 3, or 0 where that is not allowed or would not pay.
// `reuse` is the least number of terms that an element of an operand or of the result takes part in.
int bfloat16_terms(const at::Tensor& operand, int64_t reuse);

enum class Side : uint8_t { left, right };

// `terms` is one or three times as long as `source` along `dim`.
void write_bfloat16_terms(const at::Tensor& terms, const at::Tensor& source, int64_t dim, Side side);

// `operand` has the inner dimension as its columns, and so has the result, `terms` times as many.
at::Tensor to_bfloat16_terms(const Matrices& operand, int terms, Side side);

}  // namespace torch_vk::kernels
