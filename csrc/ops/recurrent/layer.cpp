#include "ops/recurrent/layer.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_thnn_fused_gru_cell.h>
#include <ATen/ops/_thnn_fused_lstm_cell.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>

#include <ranges>

#include "backend/tensor.h"
#include "kernels/elementwise/recurrent.h"
#include "ops/support/transforms.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using Tensors = std::vector<Tensor>;

// The order of a layer's tensors in autograd's lists.
enum Operand : uint8_t { kInput, kInputWeight, kHiddenWeight, kInputBias, kHiddenBias, kStates };

Tensors listed(const RecurrentLayer& layer) {
  Tensors operands{layer.input, layer.input_weight, layer.hidden_weight, layer.input_bias, layer.hidden_bias};
  operands.insert(operands.end(), layer.states.begin(), layer.states.end());
  return operands;
}

RecurrentLayer named(at::TensorList operands) {
  return {operands[kInput],     operands[kInputWeight], operands[kHiddenWeight],
          operands[kInputBias], operands[kHiddenBias],  operands.slice(kStates).vec()};
}

bool is_lstm(const RecurrentLayer& layer) { return layer.states.size() == 2; }

// Where a step's rows begin among the inputs, and in a history.
struct Step {
  Tensor of(const Tensor& inputs) const { return inputs.narrow(0, first, count); }
  Tensor before(const Tensor& history) const { return history.narrow(0, old_state, count); }
  Tensor after(const Tensor& history) const { return history.narrow(0, new_state, count); }

  int64_t count, first, old_state, new_state;
};

std::vector<Step> steps_of(IntArrayRef batch_sizes) {
  std::vector<Step> steps;
  int64_t first = 0;
  for (const int64_t count : batch_sizes) {
    steps.push_back({count, first, steps.empty() ? 0 : steps.back().new_state, batch_sizes[0] + first});
    first += count;
  }
  return steps;
}

struct Trace {
  Tensors histories;
  Tensor saved;  // The cells' workspace.
};

// Without a backward pass to serve, it holds the gates of only some steps at a time.
Trace run_forward(const RecurrentLayer& layer, IntArrayRef batch_sizes, bool for_backward) {
  constexpr int64_t kRowsAtOnce = 4096;
  const at::AutoDispatchBelowADInplaceOrView plain_views;
  const int64_t rows = layer.input.size(0), batch = batch_sizes[0], width = layer.hidden_weight.size(1);
  const int64_t window = for_backward ? rows : std::max(kRowsAtOnce, batch);
  Trace trace;
  for (const Tensor& state : layer.states) {
    trace.histories.push_back(empty({batch + rows, width}, state.options()));
    trace.histories.back().narrow(0, 0, batch).copy_(state);
  }
  const Tensor hidden = trace.histories.front(), cell = trace.histories.back(), recall = layer.hidden_weight.t();
  Tensor gates;
  int64_t start = 0, end = 0;
  for (Step step : steps_of(batch_sizes)) {
    if (step.first + step.count > end) {
      start = step.first, end = std::min(start + window, rows);
      gates = layer.input.slice(0, start, end).mm(layer.input_weight.t());
      trace.saved = is_lstm(layer) ? gates : empty({end - start, kernels::kSavedByGru * width}, gates.options());
    }
    step.first -= start;
    const kernels::CellInputs inputs{step.of(gates), step.before(hidden).mm(recall), layer.input_bias,
                                     layer.hidden_bias, step.before(cell)};
    if (is_lstm(layer)) {
      kernels::lstm_cell(inputs, {step.after(hidden), step.after(cell), step.of(trace.saved)});
    } else {
      kernels::gru_cell(inputs, {step.after(hidden), step.of(trace.saved)});
    }
  }
  return trace;
}

// `grads` are those of the histories, which the steps add to. Gives those of the input's and the hidden state's gates.
std::pair<Tensor, Tensor> walk_back(const RecurrentLayer& layer, const std::vector<Step>& steps, const Trace& trace,
                                    const Tensors& grads) {
  const at::AutoDispatchBelowADInplaceOrView plain_views;
  const auto new_gates = [&] { return empty({layer.input.size(0), layer.hidden_weight.size(0)}, grads[0].options()); };
  const Tensor of_input = new_gates(), of_hidden = is_lstm(layer) ? of_input : new_gates();
  for (const Step& step : std::views::reverse(steps)) {
    if (is_lstm(layer)) {
      const Tensor& cell = trace.histories[1];
      kernels::lstm_cell_backward(step.after(grads[0]), step.after(grads[1]), step.before(cell), step.after(cell),
                                  step.of(trace.saved), {step.of(of_input), step.before(grads[1])});
    } else {
      kernels::gru_cell_backward(step.after(grads[0]), step.of(trace.saved),
                                 {step.of(of_input), step.of(of_hidden), step.before(grads[0])});
    }
    step.before(grads[0]).addmm_(step.of(of_hidden), layer.hidden_weight);
  }
  return {of_input, of_hidden};
}

Tensors run_backward(const RecurrentLayer& layer, IntArrayRef batch_sizes, const Trace& trace, Tensors grads,
                     const std::vector<bool>& wanted) {
  for (Tensor& grad : grads) grad = grad.clone(at::MemoryFormat::Contiguous);
  const std::vector<Step> steps = steps_of(batch_sizes);
  const auto [of_input, of_hidden] = walk_back(layer, steps, trace, grads);

  RecurrentLayer result;
  if (wanted[kInput]) result.input = of_input.mm(layer.input_weight);
  if (wanted[kInputWeight]) result.input_weight = of_input.t().mm(layer.input);
  if (wanted[kHiddenWeight]) {
    std::vector<int64_t> old_states;
    for (const Step& step : steps)
      std::ranges::copy(std::views::iota(step.old_state, step.old_state + step.count), std::back_inserter(old_states));
    result.hidden_weight = of_hidden.t().mm(take_rows(trace.histories[0], old_states));
  }
  if (wanted[kInputBias]) result.input_bias = of_input.sum(0);
  if (wanted[kHiddenBias]) result.hidden_bias = of_hidden.sum(0);
  for (const Tensor& grad : grads) result.states.push_back(grad.narrow(0, 0, batch_sizes[0]).clone());
  return listed(result);
}

// The same histories, from operators that autograd records.
Tensors run_cell_by_cell(const RecurrentLayer& layer, IntArrayRef batch_sizes) {
  Tensors hidden{layer.states.front()}, cell{layer.states.back()};
  for (const Tensor& gates : layer.input.mm(layer.input_weight.t()).split_with_sizes(batch_sizes)) {
    const Tensor old = hidden.back().narrow(0, 0, gates.size(0)), recalled = old.mm(layer.hidden_weight.t());
    if (is_lstm(layer)) {
      const auto next = at::_thnn_fused_lstm_cell(gates, recalled, cell.back().narrow(0, 0, gates.size(0)),
                                                  layer.input_bias, layer.hidden_bias);
      hidden.push_back(std::get<0>(next));
      cell.push_back(std::get<1>(next));
    } else {
      hidden.push_back(
          std::get<0>(at::_thnn_fused_gru_cell(gates, recalled, old, layer.input_bias, layer.hidden_bias)));
    }
  }
  return is_lstm(layer) ? Tensors{at::cat(hidden), at::cat(cell)} : Tensors{at::cat(hidden)};
}

// For gradients that will be differentiated or are being mapped.
Tensors run_backward_cell_by_cell(Tensors operands, IntArrayRef batch_sizes, const Tensors& grads,
                                  const std::vector<bool>& wanted) {
  const bool creates_graph = at::GradMode::is_enabled();
  const at::AutoGradMode recording(true);
  Tensors leaves;
  for (size_t i = 0; i < operands.size(); ++i) {
    // An operand may depend on another, and autograd must not follow that here.
    if (wanted[i]) leaves.push_back(operands[i] = operands[i].alias());
  }
  const Tensors found = torch::autograd::grad(run_cell_by_cell(named(operands), batch_sizes), leaves, grads,
                                              /*retain_graph=*/creates_graph, creates_graph);
  Tensors results(operands.size());
  for (size_t i = 0, next = 0; i < results.size(); ++i) {
    if (wanted[i]) results[i] = found[next++];
  }
  return results;
}

struct RecurrentSteps : torch::autograd::Function<RecurrentSteps> {
  static Tensors forward(torch::autograd::AutogradContext* context, at::TensorList operands, IntArrayRef batch_sizes) {
    const Trace trace = run_forward(named(operands), batch_sizes, /*for_backward=*/true);
    Tensors saved = operands.vec();
    saved.insert(saved.end(), trace.histories.begin(), trace.histories.end());
    saved.push_back(trace.saved);
    context->save_for_backward(saved);
    context->saved_data["batch_sizes"] = batch_sizes;
    return trace.histories;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    const Tensors saved = context->get_saved_variables();
    const at::TensorList operands(saved.data(), kStates + grads.size());
    const std::vector<int64_t> batch_sizes = context->saved_data["batch_sizes"].toIntVector();
    std::vector<bool> wanted(operands.size());
    for (size_t i = 0; i < wanted.size(); ++i) wanted[i] = context->needs_input_grad(i);
    const bool is_plain = !at::GradMode::is_enabled() && !at::areAnyTensorSubclassLike(grads) &&
                          !is_transformed({&grads.front(), &grads.back()});
    const Trace trace{at::TensorList(saved).slice(operands.size(), grads.size()).vec(), saved.back()};
    Tensors results = is_plain ? run_backward(named(operands), batch_sizes, trace, grads, wanted)
                               : run_backward_cell_by_cell(operands.vec(), batch_sizes, grads, wanted);
    results.emplace_back();
    return results;
  }
};

}  // namespace

std::vector<Tensor> run_recurrent_layer(const RecurrentLayer& layer, IntArrayRef batch_sizes) {
  const Tensors operands = listed(layer);
  if (at::GradMode::is_enabled() && std::ranges::any_of(operands, &Tensor::requires_grad))
    return RecurrentSteps::apply(at::TensorList(operands), batch_sizes);
  return run_forward(layer, batch_sizes, /*for_backward=*/false).histories;
}

Tensor take_rows(const Tensor& matrix, IntArrayRef rows) {
  const auto count = static_cast<int64_t>(rows.size());
  if (std::ranges::equal(rows, std::views::iota(rows[0], rows[0] + count))) return matrix.narrow(0, rows[0], count);
  return matrix.index_select(0, at::tensor(rows).to(matrix.device()));
}

}  // namespace torch_vk::ops
