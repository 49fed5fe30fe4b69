// One LSTM or GRU layer in one direction, over all its time steps, as one node of the autograd graph.
//
// Only the product with the hidden state has to wait for the step before. The inputs of all steps are projected in one
// product, and each weight's gradient is one product too.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::ops {

// An LSTM has two states, the hidden one and the cell. A GRU has the first.
struct RecurrentLayer {
  at::Tensor input;  // The rows of all steps, end to end, as in a PackedSequence.
  at::Tensor input_weight, hidden_weight, input_bias, hidden_bias;
  std::vector<at::Tensor> states;
};

// `batch_sizes` has the number of rows of each step, which never grows. The operands must fit it and each other.
// Gives each state's history: its initial rows, and then those after each step. They must not be written to.
std::vector<at::Tensor> run_recurrent_layer(const RecurrentLayer& layer, c10::IntArrayRef batch_sizes);

// A view if the rows are consecutive.
at::Tensor take_rows(const at::Tensor& matrix, c10::IntArrayRef rows);

}  // namespace torch_vk::ops
