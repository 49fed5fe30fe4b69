// `nn.LSTM` and `nn.GRU`: stacks of layers, in one direction or both. What layer.h cannot take, and every call that
// is wrong, goes to ATen's own loop over cells.

// The header of autocast declares every operator.
#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <numeric>

#include "ops/recurrent/layer.h"
#include "ops/support/transforms.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using Tensors = std::vector<Tensor>;

// The rows of each sequence, as a PackedSequence orders them.
class Sequences {
 public:
  explicit Sequences(IntArrayRef batch_sizes) : batch_sizes_(batch_sizes), lengths_(batch_sizes[0]) {
    std::exclusive_scan(batch_sizes.begin(), batch_sizes.end(), std::back_inserter(starts_), int64_t{0});
    for (const int64_t count : batch_sizes)
      for (int64_t sequence = 0; sequence < count; ++sequence) ++lengths_[sequence];
  }

  Tensor last_of(const Tensor& matrix) const {
    std::vector<int64_t> rows(lengths_.size());
    for (int64_t sequence = 0; sequence < std::ssize(rows); ++sequence) rows[sequence] = from_the_end(sequence, 0);
    return take_rows(matrix, rows);
  }

  // Each within its own length, so the steps keep their sizes.
  Tensor reversed(const Tensor& matrix) const {
    if (batch_sizes_.front() == batch_sizes_.back())
      return matrix.unflatten(0, {std::ssize(starts_), batch_sizes_[0]}).flip(0).flatten(0, 1);
    std::vector<int64_t> rows;
    for (int64_t step = 0; step < std::ssize(starts_); ++step)
      for (int64_t sequence = 0; sequence < batch_sizes_[step]; ++sequence)
        rows.push_back(from_the_end(sequence, step));
    return take_rows(matrix, rows);
  }

 private:
  int64_t from_the_end(int64_t sequence, int64_t step) const {
    return starts_[lengths_[sequence] - 1 - step] + sequence;
  }

  IntArrayRef batch_sizes_;
  std::vector<int64_t> starts_, lengths_;
};

struct Stack {
  int64_t directions() const { return bidirectional ? 2 : 1; }
  int64_t weights_per_layer() const { return has_biases ? 4 : 2; }

  Tensors states, weights;
  bool has_biases;
  int64_t layers;
  double dropout;
  bool train, bidirectional;
};

Tensor autocast(const Tensor& tensor) {
  constexpr c10::DeviceType kType = c10::DeviceType::PrivateUse1;
  if (!at::autocast::is_autocast_enabled(kType)) return tensor;
  return at::autocast::cached_cast(at::autocast::get_autocast_dtype(kType), tensor, kType);
}

// Not a subclass, a tensor that is being traced, or one that a transform follows.
bool is_plain(const Tensor& tensor) {
  return tensor.defined() && tensor.is_privateuseone() && tensor.is_floating_point() && tensor.itemsize() > 1 &&
         !at::isTensorSubclassLike(tensor) && !is_transformed({&tensor}) && tensor.numel() > 0;
}

bool is_plain(const Tensor& input, const Stack& stack) {
  const auto plain = [](const Tensor& tensor) { return is_plain(tensor); };
  return plain(input) && std::ranges::all_of(stack.states, plain) && std::ranges::all_of(stack.weights, plain);
}

bool fits(const Tensor& input, IntArrayRef batch_sizes, const Stack& stack, int64_t gates) {
  const int64_t count = stack.layers * stack.directions();
  if (input.dim() != 2 || batch_sizes.empty() || batch_sizes.back() <= 0 ||
      !std::ranges::is_sorted(batch_sizes, std::greater()) ||
      std::reduce(batch_sizes.begin(), batch_sizes.end()) != input.size(0) || stack.states[0].dim() != 3 ||
      std::ssize(stack.weights) != count * stack.weights_per_layer()) {
    return false;
  }
  const int64_t width = stack.states[0].size(2);
  const auto has = [&](const Tensor& tensor, IntArrayRef sizes) {
    return tensor.sizes() == sizes && tensor.dtype() == input.dtype() && tensor.device() == input.device();
  };
  for (int64_t index = 0; index < count; ++index) {
    const Tensor* weights = &stack.weights[index * stack.weights_per_layer()];
    const int64_t inputs = index < stack.directions() ? input.size(1) : width * stack.directions();
    if (!has(weights[0], {gates * width, inputs}) || !has(weights[1], {gates * width, width})) return false;
    if (stack.has_biases && !(has(weights[2], gates * width) && has(weights[3], gates * width))) return false;
  }
  return std::ranges::all_of(stack.states,
                             [&](const Tensor& state) { return has(state, {count, batch_sizes[0], width}); });
}

RecurrentLayer layer_of(const Stack& stack, int64_t index, const Tensor& input) {
  const Tensor* weights = &stack.weights[index * stack.weights_per_layer()];
  const auto bias = [&](int which) { return stack.has_biases ? weights[which] : input.new_zeros(weights[0].size(0)); };
  RecurrentLayer layer{input, weights[0], weights[1], bias(2), bias(3)};
  for (const Tensor& state : stack.states) layer.states.push_back(state[index]);
  return layer;
}

// The output, and then the final states. Nothing, if the call is for ATen.
std::optional<Tensors> run_packed(const Tensor& data, IntArrayRef batch_sizes, Stack stack, int64_t gates) {
  Tensor input = autocast(data);
  for (Tensors* tensors : {&stack.states, &stack.weights}) std::ranges::transform(*tensors, tensors->begin(), autocast);
  if (!fits(input, batch_sizes, stack, gates)) return std::nullopt;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);

  const Sequences sequences(batch_sizes);
  std::vector<Tensors> finals(stack.states.size());
  for (int64_t depth = 0; depth < stack.layers; ++depth) {
    if (depth > 0 && stack.dropout != 0 && stack.train) input = at::dropout(input, stack.dropout, /*train=*/true);
    Tensors outputs;
    for (int64_t direction = 0; direction < stack.directions(); ++direction) {
      const auto oriented = [&](const Tensor& rows) { return direction == 0 ? rows : sequences.reversed(rows); };
      Tensors histories =
          run_recurrent_layer(layer_of(stack, depth * stack.directions() + direction, oriented(input)), batch_sizes);
      for (size_t state = 0; state < histories.size(); ++state) {
        histories[state] = histories[state].slice(0, batch_sizes[0]);
        finals[state].push_back(sequences.last_of(histories[state]).clone());  // A view would keep the history.
      }
      outputs.push_back(oriented(histories[0]));
    }
    // The caller may write to the last.
    input = stack.bidirectional || depth + 1 == stack.layers ? at::cat(outputs, 1) : outputs[0];
  }
  Tensors results{input};
  for (const Tensors& each : finals) results.push_back(at::stack(each));
  return results;
}

std::optional<Tensors> run_packed(const Tensor& data, const Tensor& batch_sizes, const Stack& stack, int64_t gates) {
  if (!is_plain(data, stack) || at::isTensorSubclassLike(batch_sizes) || !batch_sizes.is_cpu() ||
      batch_sizes.dim() != 1 || batch_sizes.scalar_type() != at::kLong) {
    return std::nullopt;
  }
  const Tensor sizes = batch_sizes.contiguous();
  return run_packed(data, IntArrayRef(sizes.const_data_ptr<int64_t>(), sizes.numel()), stack, gates);
}

std::optional<Tensors> run_padded(const Tensor& input, bool batch_first, const Stack& stack, int64_t gates) {
  if (!is_plain(input, stack) || input.dim() != 3) return std::nullopt;
  const auto oriented = [&](const Tensor& tensor) { return batch_first ? tensor.transpose(0, 1) : tensor; };
  const Tensor steps = oriented(input);
  const std::vector<int64_t> batch_sizes(steps.size(0), steps.size(1));
  std::optional<Tensors> results = run_packed(steps.flatten(0, 1), batch_sizes, stack, gates);
  if (results) results->front() = oriented(results->front().unflatten(0, steps.sizes().slice(0, 2)));
  return results;
}

// ATen would follow their pointer on the host.
Tensor on_host(const Tensor& batch_sizes) { return batch_sizes.is_privateuseone() ? batch_sizes.cpu() : batch_sizes; }

constexpr int64_t kLstmGates = 4, kGruGates = 3;

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList states, at::TensorList weights,
                                        bool has_biases, int64_t layers, double dropout, bool train, bool bidirectional,
                                        bool batch_first) {
  const Stack stack{states.vec(), weights.vec(), has_biases, layers, dropout, train, bidirectional};
  if (const auto results = states.size() == 2 ? run_padded(input, batch_first, stack, kLstmGates) : std::nullopt)
    return {(*results)[0], (*results)[1], (*results)[2]};
  return at::native::lstm(input, states, weights, has_biases, layers, dropout, train, bidirectional, batch_first);
}

std::tuple<Tensor, Tensor, Tensor> packed_lstm(const Tensor& data, const Tensor& batch_sizes, at::TensorList states,
                                               at::TensorList weights, bool has_biases, int64_t layers, double dropout,
                                               bool train, bool bidirectional) {
  const Stack stack{states.vec(), weights.vec(), has_biases, layers, dropout, train, bidirectional};
  const Tensor sizes = on_host(batch_sizes);
  if (const auto results = states.size() == 2 ? run_packed(data, sizes, stack, kLstmGates) : std::nullopt)
    return {(*results)[0], (*results)[1], (*results)[2]};
  return at::native::lstm(data, sizes, states, weights, has_biases, layers, dropout, train, bidirectional);
}

std::tuple<Tensor, Tensor> gru(const Tensor& input, const Tensor& state, at::TensorList weights, bool has_biases,
                               int64_t layers, double dropout, bool train, bool bidirectional, bool batch_first) {
  const Stack stack{{state}, weights.vec(), has_biases, layers, dropout, train, bidirectional};
  if (const auto results = run_padded(input, batch_first, stack, kGruGates)) return {(*results)[0], (*results)[1]};
  return at::native::gru(input, state, weights, has_biases, layers, dropout, train, bidirectional, batch_first);
}

std::tuple<Tensor, Tensor> packed_gru(const Tensor& data, const Tensor& batch_sizes, const Tensor& state,
                                      at::TensorList weights, bool has_biases, int64_t layers, double dropout,
                                      bool train, bool bidirectional) {
  const Stack stack{{state}, weights.vec(), has_biases, layers, dropout, train, bidirectional};
  const Tensor sizes = on_host(batch_sizes);
  if (const auto results = run_packed(data, sizes, stack, kGruGates)) return {(*results)[0], (*results)[1]};
  return at::native::gru(data, sizes, state, weights, has_biases, layers, dropout, train, bidirectional);
}

void register_stacks(torch::Library& m) {
  m.impl("lstm.input", lstm);
  m.impl("lstm.data", packed_lstm);
  m.impl("gru.input", gru);
  m.impl("gru.data", packed_gru);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { register_stacks(m); }
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { register_stacks(m); }

}  // namespace torch_vk::ops
