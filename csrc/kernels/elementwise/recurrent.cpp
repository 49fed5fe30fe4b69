#include "kernels/elementwise/recurrent.h"

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;

// Mirrors recurrent.glsl.
enum class Step : uint8_t { lstm, lstm_backward, gru, gru_backward };

// Runs over the elements of `state`. Each of `widths` asks for an output of that many times its width.
template <size_t kOutputs>
std::array<Tensor, kOutputs> run(const Kernel& kernel, Step step, const Tensor& state,
                                 const std::array<Tensor, 5>& inputs, const std::array<int64_t, kOutputs>& widths) {
  struct Arguments {
    std::array<Address, 5> inputs;
    std::array<Address, 3> outputs;
    Divisor width;
    uint32_t count;
  };
  check_dtype(kernel.name(), state.scalar_type(), kFloats);
  std::array<Tensor, 5> dense;
  std::ranges::transform(inputs, dense.begin(),
                         [](const Tensor& input) { return input.defined() ? input.contiguous() : input; });

  Launch launch(state.device());
  Arguments arguments{.width = Divisor(state.size(1)), .count = to_uint(state.numel())};
  std::ranges::transform(dense, arguments.inputs.begin(), [&](const Tensor& input) { return launch.read(input); });
  std::array<Tensor, kOutputs> outputs;
  for (size_t i = 0; i < kOutputs; ++i) {
    outputs[i] = empty({state.size(0), widths[i] * state.size(1)}, state.options());
    arguments.outputs[i] = launch.write(outputs[i]);
  }
  launch(kernel, {.threads = launch.threads(), .defines = {{"Data", state.scalar_type()}, {"STEP", step}}},
         {ceil_div(state.numel(), launch.threads())}, arguments);
  return outputs;
}

std::array<Tensor, 5> listed(const CellInputs& inputs) {
  return {inputs.input_gates, inputs.hidden_gates, inputs.input_bias, inputs.hidden_bias, inputs.state};
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const CellInputs& inputs) {
  static const Kernel kernel("lstm_cell", "elementwise/recurrent.glsl");
  return std::tuple_cat(run<3>(kernel, Step::lstm, inputs.state, listed(inputs), {1, 1, 4}));
}

std::tuple<Tensor, Tensor> lstm_cell_backward(const Tensor& hidden_grad, const Tensor& cell_grad,
                                              const Tensor& old_cell, const Tensor& cell, const Tensor& saved) {
  static const Kernel kernel("lstm_cell_backward", "elementwise/recurrent.glsl");
  return std::tuple_cat(
      run<2>(kernel, Step::lstm_backward, cell, {hidden_grad, cell_grad, old_cell, cell, saved}, {4, 1}));
}

std::tuple<Tensor, Tensor> gru_cell(const CellInputs& inputs) {
  static const Kernel kernel("gru_cell", "elementwise/recurrent.glsl");
  return std::tuple_cat(run<2>(kernel, Step::gru, inputs.state, listed(inputs), {1, 5}));
}

std::tuple<Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& hidden_grad, const Tensor& saved) {
  static const Kernel kernel("gru_cell_backward", "elementwise/recurrent.glsl");
  return std::tuple_cat(run<3>(kernel, Step::gru_backward, hidden_grad, {hidden_grad, saved}, {3, 3, 1}));
}

}  // namespace torch_vk::kernels
