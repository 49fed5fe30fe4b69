// The elementwise part of one step of an LSTM or a GRU, forward and backward, each in one dispatch.
// Gates are [batch, gates * hidden] in PyTorch's order, and states [batch, hidden]. Inputs may have any strides.
//
// Results go into the contiguous tensors of `into`, if those are given. The old state's gradient is then added to its.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

constexpr int64_t kSavedByGru = 5;  // Numbers for each unit. An LSTM saves its gates, and may overwrite the input's.

// The biases may be undefined.
struct CellInputs {
  at::Tensor input_gates;
  at::Tensor hidden_gates;
  at::Tensor input_bias;
  at::Tensor hidden_bias;
  at::Tensor state;
};

// Gives the hidden state, the cell state, and what the backward pass needs.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_cell(const CellInputs& inputs,
                                                         const std::array<at::Tensor, 3>& into = {});

// Gives the gradients of the gates and of the old cell state. Either arriving gradient may be undefined.
std::tuple<at::Tensor, at::Tensor> lstm_cell_backward(const at::Tensor& hidden_grad, const at::Tensor& cell_grad,
                                                      const at::Tensor& old_cell, const at::Tensor& cell,
                                                      const at::Tensor& saved,
                                                      const std::array<at::Tensor, 2>& into = {});

// Gives the hidden state, and what the backward pass needs.
std::tuple<at::Tensor, at::Tensor> gru_cell(const CellInputs& inputs, const std::array<at::Tensor, 2>& into = {});

// Gives the gradients of the input's gates, of the hidden state's gates and of the old hidden state.
std::tuple<at::Tensor, at::Tensor, at::Tensor> gru_cell_backward(const at::Tensor& hidden_grad, const at::Tensor& saved,
                                                                 const std::array<at::Tensor, 3>& into = {});

}  // namespace torch_vk::kernels
