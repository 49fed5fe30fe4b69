// One step of an optimizer, over any number of parameters, in one dispatch.
#pragma once

#include <ATen/core/Tensor.h>

#include <variant>

namespace torch_vk::kernels {

// What every optimizer takes.
struct OptimizerStep {
  const char* name;
  at::TensorList parameters;
  at::TensorList gradients;
  std::variant<double, at::Tensor> learning_rate;  // A tensor is on the CPU, or on the parameters' device.
  double weight_decay;
  bool maximize;
  std::optional<at::Tensor> grad_scale;  // Divides the gradients, in place.
  std::optional<at::Tensor> found_inf;   // Unless it is zero, the step changes nothing.
};

struct SgdOptions {
  at::TensorList momentum_buffers;  // Empty without momentum.
  double momentum;
  double dampening;
  bool nesterov;
  bool first_step;
};
void sgd(const OptimizerStep& step, const SgdOptions& options);

struct AdamOptions {
  at::TensorList averages;
  at::TensorList square_averages;
  std::optional<at::TensorList> largest_square_averages;  // For AMSGrad.
  at::TensorList step_counts;
  double beta1;
  double beta2;
  double eps;
  bool decoupled_weight_decay;
};
void adam(const OptimizerStep& step, const AdamOptions& options);

struct AdagradOptions {
  at::TensorList square_sums;
  at::TensorList step_counts;
  double learning_rate_decay;
  double eps;
};
void adagrad(const OptimizerStep& step, const AdagradOptions& options);

}  // namespace torch_vk::kernels
