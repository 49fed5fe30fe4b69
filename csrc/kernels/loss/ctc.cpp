#include "kernels/loss/ctc.h"

#include <cmath>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/layout.h"
#include "kernels/sort/sort.h"

namespace torch_vk::kernels {
namespace {

// How many variables one thread computes in a dispatch, which drivers do not let run for long.
constexpr int64_t kMostTurns = 8192;

}  // namespace

enum class Ctc::Mode : uint8_t { check_labels, alpha, beta, gradient };  // Mirrors ctc.glsl.

struct Ctc::Arguments {
  Address samples, log_probs, targets, labels, order, alpha, beta, losses, grad, gradient;
  Bounds bounds;
  Divisor classes, batch, longest;
  uint32_t steps, states, blank, count, first_step, end_step, zero_infinity;
};

Ctc::Ctc(const at::Tensor& log_probs, const at::Tensor& targets, c10::IntArrayRef input_lengths,
         c10::IntArrayRef target_lengths, int64_t blank)
    : log_probs_(log_probs.contiguous()), blank_(blank) {
  int64_t first = 0, longest = 0;
  for (size_t i = 0; i < input_lengths.size(); ++i) {
    samples_.push_back({to_uint(input_lengths[i]), to_uint(target_lengths[i]), to_uint(first)});
    first += targets.dim() == 1 ? target_lengths[i] : targets.size(1);
    longest = std::max(longest, target_lengths[i]);
  }
  labels_ = empty({log_probs.size(1), longest}, log_probs.options().dtype(at::kInt));
  const at::Tensor given = targets.to(at::kLong).contiguous();
  Launch launch(log_probs.device());
  run(launch, Mode::check_labels, ceil_div(labels_.numel(), launch.threads()),
      {.targets = launch.read(given), .labels = launch.write(labels_), .count = to_uint(labels_.numel())});
}

at::DimVector Ctc::alpha_sizes() const { return {log_probs_.size(1), log_probs_.size(0), 2 * labels_.size(1) + 1}; }

// `arguments` holds what is particular to the mode, and this adds the rest.
void Ctc::run(Launch& launch, Mode mode, int64_t groups, Arguments arguments) const {
  static const Kernel kernel("ctc", "loss/ctc.glsl");
  arguments.samples = launch.table(std::as_bytes(std::span(samples_)));
  arguments.log_probs = launch.read(log_probs_);
  arguments.bounds = launch.bounds("ctc_loss");
  arguments.classes = Divisor(log_probs_.size(2));
  arguments.batch = Divisor(log_probs_.size(1));
  arguments.longest = Divisor(labels_.size(1));
  arguments.steps = to_uint(log_probs_.size(0));
  arguments.states = to_uint(alpha_sizes()[2]);
  arguments.blank = to_uint(blank_);
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Data", log_probs_.scalar_type()}, {"Label", at::kInt}, {"Index", at::kLong}, {"MODE", mode}}},
         {groups}, arguments);
}

// The forward or backward variables. Going forward, it writes `losses` too.
at::Tensor Ctc::walk(Mode mode, const at::Tensor& losses) const {
  at::Tensor variables = empty(alpha_sizes(), log_probs_.options());
  fill(variables, -HUGE_VAL);
  Launch launch(variables.device());
  const int64_t steps = std::max<int64_t>(kMostTurns / ceil_div(variables.size(2), launch.threads()), 1);
  for (int64_t first = 0; first < variables.size(1); first += steps) {
    run(launch, mode, variables.size(0),
        {.labels = launch.read(labels_),
         .alpha = launch.write(variables),
         .losses = launch.write(losses),
         .first_step = to_uint(first),
         .end_step = to_uint(first + steps)});
  }
  return variables;
}

std::tuple<at::Tensor, at::Tensor> Ctc::forward() const {
  const at::Tensor losses = empty({log_probs_.size(1)}, log_probs_.options());
  return {losses, walk(Mode::alpha, losses)};
}

at::Tensor Ctc::backward(const at::Tensor& grad, const at::Tensor& losses, const at::Tensor& log_alpha,
                         bool zero_infinity) const {
  const at::Tensor log_beta = walk(Mode::beta, {});
  // Sorted labels let the thread of a class find its states, so that nothing is added atomically.
  const at::Tensor sorted = empty(labels_.sizes(), labels_.options());
  const at::Tensor order = empty(labels_.sizes(), labels_.options().dtype(at::kLong));
  if (labels_.numel() > 0) sort(labels_, 1, /*descending=*/false, sorted, order);

  const at::Tensor dense_alpha = log_alpha.contiguous(), dense_losses = losses.contiguous(),
                   dense_grad = grad.contiguous();
  at::Tensor gradient = empty(log_probs_.sizes(), log_probs_.options());
  Launch launch(gradient.device());
  run(launch, Mode::gradient, ceil_div(gradient.numel(), launch.threads()),
      {.labels = launch.read(sorted),
       .order = launch.read(order),
       .alpha = launch.read(dense_alpha),
       .beta = launch.read(log_beta),
       .losses = launch.read(dense_losses),
       .grad = launch.read(dense_grad),
       .gradient = launch.write(gradient),
       .count = to_uint(gradient.numel()),
       .zero_infinity = zero_infinity});
  return gradient;
}

}  // namespace torch_vk::kernels
