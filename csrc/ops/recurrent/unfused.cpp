// The recurrent cells in plain operators, which unlike the fused ones can be mapped, have forward derivatives, and
// run on the CPU once exported. They need no workspace. The gradients read the fused cells'; see recurrent.glsl.
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

#include "ops/support/transforms.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

Tensor biased(const Tensor& gates, const OptionalTensor& bias) {
  return bias && bias->defined() ? gates + *bias : gates;
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& cell,
                                             const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const std::vector<Tensor> gates = (biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)).chunk(4, 1);
  const Tensor next = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
  return {gates[3].sigmoid() * next.tanh(), next, cell.new_empty({0})};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hidden,
                                    const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const std::vector<Tensor> of_input = biased(input_gates, input_bias).chunk(3, 1);
  const std::vector<Tensor> of_hidden = biased(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = (of_input[0] + of_hidden[0]).sigmoid();
  const Tensor update = (of_input[1] + of_hidden[1]).sigmoid();
  const Tensor candidate = (of_input[2] + reset * of_hidden[2]).tanh();
  return {candidate + update * (hidden - candidate), hidden.new_empty({0})};
}

Tensor sigmoid_slope(const Tensor& result) { return result * (1 - result); }
Tensor tanh_slope(const Tensor& result) { return 1 - result.square(); }

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const OptionalTensor& hidden_grad,
                                                      const OptionalTensor& cell_grad, const Tensor& old_cell,
                                                      const Tensor& cell, const Tensor& saved, bool has_bias) {
  const auto or_zeros = [&](const OptionalTensor& grad) {
    return grad && grad->defined() ? *grad : at::zeros_like(cell);
  };
  const std::vector<Tensor> gates = saved.chunk(4, 1);
  const Tensor squashed = cell.tanh(), of_hidden = or_zeros(hidden_grad);
  const Tensor of_cell = or_zeros(cell_grad) + of_hidden * gates[3] * tanh_slope(squashed);
  const Tensor of_gates =
      at::cat({of_cell * gates[2] * sigmoid_slope(gates[0]), of_cell * old_cell * sigmoid_slope(gates[1]),
               of_cell * gates[0] * tanh_slope(gates[2]), of_hidden * squashed * sigmoid_slope(gates[3])},
              1);
  return {of_gates, of_cell * gates[1], has_bias ? of_gates.sum(0) : Tensor()};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad, const Tensor& saved,
                                                                     bool has_bias) {
  const std::vector<Tensor> parts = saved.chunk(5, 1);
  const Tensor &reset = parts[0], &update = parts[1], &candidate = parts[2], &hidden = parts[3], &recalled = parts[4];
  const Tensor of_candidate = grad * (1 - update) * tanh_slope(candidate);
  const Tensor of_reset = of_candidate * recalled * sigmoid_slope(reset);
  const Tensor of_update = grad * (hidden - candidate) * sigmoid_slope(update);
  const Tensor of_input = at::cat({of_reset, of_update, of_candidate}, 1);
  const Tensor of_hidden = at::cat({of_reset, of_update, of_candidate * reset}, 1);
  return {of_input, of_hidden, grad * update, has_bias ? of_input.sum(0) : Tensor(),
          has_bias ? of_hidden.sum(0) : Tensor()};
}

template <auto unfused>
void fuse_unless_transformed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const auto transformed = [](const c10::IValue& value) {
    return value.isTensor() && is_transformed({&value.toTensor()});
  };
  if (std::ranges::none_of(arguments, transformed)) {
    return op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
  }
  static const auto kernel = c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(unfused));
  kernel.callBoxed(op, {}, stack);
}

template <auto unfused>
torch::CppFunction chooser() {
  return torch::CppFunction::makeFromBoxedFunction<fuse_unless_transformed<unfused>>();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_thnn_fused_lstm_cell", chooser<lstm_cell>());
  m.impl("_thnn_fused_lstm_cell_backward_impl", chooser<lstm_cell_backward>());
  m.impl("_thnn_fused_gru_cell", chooser<gru_cell>());
  m.impl("_thnn_fused_gru_cell_backward", chooser<gru_cell_backward>());
}

TORCH_LIBRARY_IMPL(aten, FuncTorchBatchedDecomposition, m) {
  m.impl("_thnn_fused_lstm_cell", lstm_cell);
  m.impl("_thnn_fused_gru_cell", gru_cell);
}

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.def("unfused_lstm_cell", lstm_cell);
  m.def("unfused_gru_cell", gru_cell);
}

}  // namespace torch_vk::ops
