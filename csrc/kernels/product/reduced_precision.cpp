#include "kernels/product/reduced_precision.h"

#include <ATen/Context.h>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

Lowering lowering_for(const at::Tensor& operand, int64_t reuse) {
  // Below this, copying the operands costs more than two further products do.
  constexpr int64_t kWorthACopy = 256;
  if (operand.scalar_type() != at::kFloat || !capabilities(operand.device()).bfloat16_matrix) return Lowering::none;
  // ATen's gradients of factorizations ask for whole float32 products in this way.
  if (at::NoTF32Guard::should_disable_tf32()) return Lowering::none;
  // The setting writes both backends' switches, and only the CPU's tells "medium" from "high".
  const auto precision = [](at::Float32Backend backend) {
    return at::globalContext().float32Precision(backend, at::Float32Op::MATMUL);
  };
  if (precision(at::Float32Backend::CUDA) != at::Float32Precision::TF32) return Lowering::none;
  const bool medium = precision(at::Float32Backend::MKLDNN) == at::Float32Precision::BF16;
  return medium && reuse >= kWorthACopy ? Lowering::rounding : Lowering::parts;
}

}  // namespace torch_vk::kernels
