// The fused cells that LSTM and GRU layers call on any device but the CPU.
#include "kernels/elementwise/recurrent.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

// An undefined tensor passes.
void check_like(const char* name, const char* what, const Tensor& tensor, c10::IntArrayRef sizes, const Tensor& state) {
  if (!tensor.defined()) return;
  check_same_device(name, {&state, &tensor});
  TORCH_CHECK(tensor.sizes() == sizes && tensor.dtype() == state.dtype(), name, ": expected ", what, " to be ",
              state.dtype(), " of shape ", sizes, ", but got ", tensor.dtype(), " of shape ", tensor.sizes());
}

// The shape of `gates` gates beside this state.
std::array<int64_t, 2> gates_shape(const char* name, const Tensor& state, int64_t gates) {
  TORCH_CHECK(state.dim() == 2, name, ": expected a state of shape [batch, hidden], but got ", state.sizes());
  return {state.size(0), gates * state.size(1)};
}

void check_cell(const char* name, const kernels::CellInputs& inputs, int64_t gates) {
  const std::array<int64_t, 2> shape = gates_shape(name, inputs.state, gates);
  check_like(name, "input_gates", inputs.input_gates, shape, inputs.state);
  check_like(name, "hidden_gates", inputs.hidden_gates, shape, inputs.state);
  check_like(name, "input_bias", inputs.input_bias, shape[1], inputs.state);
  check_like(name, "hidden_bias", inputs.hidden_bias, shape[1], inputs.state);
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& cell,
                                             const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const kernels::CellInputs inputs{input_gates, hidden_gates, input_bias.value_or(Tensor()),
                                   hidden_bias.value_or(Tensor()), cell};
  check_cell("lstm_cell", inputs, 4);
  return kernels::lstm_cell(inputs);
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const OptionalTensor& maybe_hidden_grad,
                                                      const OptionalTensor& maybe_cell_grad, const Tensor& old_cell,
                                                      const Tensor& cell, const Tensor& saved, bool has_bias) {
  constexpr const char* kName = "lstm_cell_backward";
  const Tensor hidden_grad = maybe_hidden_grad.value_or(Tensor());
  const Tensor cell_grad = maybe_cell_grad.value_or(Tensor());
  if (!hidden_grad.defined() && !cell_grad.defined()) return {};
  check_like(kName, "workspace", saved, gates_shape(kName, cell, 4), cell);
  check_like(kName, "grad_hy", hidden_grad, cell.sizes(), cell);
  check_like(kName, "grad_cy", cell_grad, cell.sizes(), cell);
  check_like(kName, "cx", old_cell, cell.sizes(), cell);
  const auto [gates_grad, old_cell_grad] = kernels::lstm_cell_backward(hidden_grad, cell_grad, old_cell, cell, saved);
  return {gates_grad, old_cell_grad, has_bias ? gates_grad.sum(0) : Tensor()};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& hidden,
                                    const OptionalTensor& input_bias, const OptionalTensor& hidden_bias) {
  const kernels::CellInputs inputs{input_gates, hidden_gates, input_bias.value_or(Tensor()),
                                   hidden_bias.value_or(Tensor()), hidden};
  check_cell("gru_cell", inputs, 3);
  return kernels::gru_cell(inputs);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad, const Tensor& saved,
                                                                     bool has_bias) {
  constexpr const char* kName = "gru_cell_backward";
  check_like(kName, "workspace", saved, gates_shape(kName, grad, kernels::kSavedByGru), grad);
  const auto [from_input, from_hidden, old_hidden_grad] = kernels::gru_cell_backward(grad, saved);
  return {from_input, from_hidden, old_hidden_grad, has_bias ? from_input.sum(0) : Tensor(),
          has_bias ? from_hidden.sum(0) : Tensor()};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_thnn_fused_lstm_cell", lstm_cell);
  m.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  m.impl("_thnn_fused_gru_cell", gru_cell);
  m.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
}

}  // namespace torch_vk::ops
