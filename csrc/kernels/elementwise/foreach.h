// Elementwise operators, norms and GradScaler's check over whole lists of tensors, in one or two dispatches.
#pragma once

#include <ATen/core/Tensor.h>

#include <variant>
#include <vector>

#include "kernels/elementwise/elementwise.h"

namespace torch_vk::kernels {

// Runs the expression of a single-tensor operator on lists.
class Foreach {
 public:
  // A list of tensors, a number, a number for each position, or one number that lies on the device.
  using Operand = std::variant<at::TensorList, c10::Scalar, std::vector<c10::Scalar>, at::Tensor>;

  explicit Foreach(const Elementwise& expression);

  // `operands` stand for the expression's inputs, then its scalars; those left out are one. An output may be the
  // input at its own position, but must overlap nothing else.
  void operator()(at::TensorList outputs, c10::ArrayRef<Operand> operands) const;

 private:
  size_t inputs_;
  size_t parameters_;
  Kernel kernel_;
};

// Mirrors foreach_norm.glsl.
enum class Measure : uint8_t { one_norm, two_norm, infinity_norm, sum_of_squares, maximum };

// One number for each of the tensors, which have one floating dtype. The numbers get `dtype`.
std::vector<at::Tensor> measure_each(at::TensorList tensors, Measure measure, c10::ScalarType dtype);

// Multiplies tensors of one floating dtype by `inverse_scale`, and sets `found_inf` to one if any is not finite.
void unscale(at::TensorList tensors, const at::Tensor& found_inf, const at::Tensor& inverse_scale);
}  // namespace torch_vk::kernels
