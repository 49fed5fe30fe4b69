// The recurrent cells in plain operators, which unlike the fused ones can be mapped, have forward derivatives, and
// run on the CPU once exported. They need no workspace.
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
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

template <auto unfused>
void fuse_unless_transformed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const auto transformed = [](const c10::IValue& value) {
    return value.isTensor() && is_transformed({&value.toTensor()});
  };
  if (std::ranges::none_of(arguments, transformed))
    return op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
  static const auto kernel = c10::KernelFunction::makeFromUnboxedFunction(TORCH_FN(unfused));
  kernel.callBoxed(op, {}, stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_thnn_fused_lstm_cell", torch::CppFunction::makeFromBoxedFunction<fuse_unless_transformed<lstm_cell>>());
  m.impl("_thnn_fused_gru_cell", torch::CppFunction::makeFromBoxedFunction<fuse_unless_transformed<gru_cell>>());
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
