// Runs float32 products and convolutions on bfloat16 matrix units, once the user has lowered
// `torch.set_float32_matmul_precision`.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

enum class Lowering : uint8_t {
  none,
  // The kernel cuts each element into a high and a low part, and sums the three products that matter. That keeps 16
  // bits, where TF32 has 11.
  parts,
  // The launcher copies the operands to bfloat16. Only "medium" allows it.
  rounding,
};

// The fastest that is allowed. `reuse` is the least number of terms that an element of an operand or of the result
// takes part in.
Lowering lowering_for(const at::Tensor& operand, int64_t reuse);

}  // namespace torch_vk::kernels
