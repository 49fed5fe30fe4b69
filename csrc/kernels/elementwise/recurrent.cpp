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
                                 const std::array<Tensor, 5>& inputs, const std::array<int64_t, kOutputs>& widths,
                                 std::array<Tensor, kOutputs> outputs) {
  struct Arguments {
    std::array<Address, 5> inputs;
    std::array<Address, 3> outputs;
    Divisor width;
    uint32_t count, adds;
  };
  check_dtype(kernel.name(), state.scalar_type(), kFloats);
  std::array<Tensor, 5> dense;
  std::ranges::transform(inputs, dense.begin(),
                         [](const Tensor& input) { return input.defined() ? input.contiguous() : input; });

  Launch launch(state.device());
  Arguments arguments{
      .width = Divisor(state.size(1)), .count = to_uint(state.numel()), .adds = outputs.back().defined()};
  std::ranges::transform(dense, arguments.inputs.begin(), [&](const Tensor& input) { return launch.read(input); });
  for (size_t i = 0; i < kOutputs; ++i) {
    if (!outputs[i].defined()) outputs[i] = empty({state.size(0), widths[i] * state.size(1)}, state.options());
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

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const CellInputs& inputs, const std::array<Tensor, 3>& into) {
  static const Kernel kernel("lstm_cell", "elementwise/recurrent.glsl");
  return std::tuple_cat(run<3>(kernel, Step::lstm, inputs.state, listed(inputs), {1, 1, 4}, into));
}

std::tuple<Tensor, Tensor> lstm_cell_backward(const Tensor& hidden_grad, const Tensor& cell_grad,
                                              const Tensor& old_cell, const Tensor& cell, const Tensor& saved,
                                              const std::array<Tensor, 2>& into) {
  static const Kernel kernel("lstm_cell_backward", "elementwise/recurrent.glsl");
  return std::tuple_cat(
      run<2>(kernel, Step::lstm_backward, cell, {hidden_grad, cell_grad, old_cell, cell, saved}, {4, 1}, into));
}

std::tuple<Tensor, Tensor> gru_cell(const CellInputs& inputs, const std::array<Tensor, 2>& into) {
  static const Kernel kernel("gru_cell", "elementwise/recurrent.glsl");
  return std::tuple_cat(run<2>(kernel, Step::gru, inputs.state, listed(inputs), {1, kSavedByGru}, into));
}

std::tuple<Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& hidden_grad, const Tensor& saved,
                                                     const std::array<Tensor, 3>& into) {
  static const Kernel kernel("gru_cell_backward", "elementwise/recurrent.glsl");
  return std::tuple_cat(run<3>(kernel, Step::gru_backward, hidden_grad, {hidden_grad, saved}, {3, 3, 1}, into));
}

}  // namespace torch_vk::kernels
