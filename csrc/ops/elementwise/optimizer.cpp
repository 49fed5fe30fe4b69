// The fused optimizers. Each comes in two forms, whose learning rate is a number or a tensor.
#include "kernels/elementwise/optimizer.h"

#include <torch/library.h>

#include "ops/support/overlap_guard.h"

namespace torch_vk::ops {
namespace {

using at::TensorList;
using OptionalTensor = std::optional<at::Tensor>;

template <class Rate>
void fused_sgd(TensorList parameters, TensorList gradients, TensorList momentum_buffers, double weight_decay,
               double momentum, Rate rate, double dampening, bool nesterov, bool maximize, bool first_step,
               const OptionalTensor& grad_scale, const OptionalTensor& found_inf) {
  kernels::sgd({"_fused_sgd_", parameters, gradients, rate, weight_decay, maximize, grad_scale, found_inf},
               {momentum_buffers, momentum, dampening, nesterov, first_step});
}

template <class Rate, bool kDecoupled>
void fused_adam(TensorList parameters, TensorList gradients, TensorList averages, TensorList square_averages,
                TensorList largest_square_averages, TensorList step_counts, Rate rate, double beta1, double beta2,
                double weight_decay, double eps, bool amsgrad, bool maximize, const OptionalTensor& grad_scale,
                const OptionalTensor& found_inf) {
  const char* name = kDecoupled ? "_fused_adamw_" : "_fused_adam_";
  const auto largest = amsgrad ? std::optional(largest_square_averages) : std::nullopt;
  kernels::adam({name, parameters, gradients, rate, weight_decay, maximize, grad_scale, found_inf},
                {averages, square_averages, largest, step_counts, beta1, beta2, eps, kDecoupled});
}

template <class Rate>
void fused_adagrad(TensorList parameters, TensorList gradients, TensorList square_sums, TensorList step_counts,
                   Rate rate, double rate_decay, double weight_decay, double eps, bool maximize,
                   const OptionalTensor& grad_scale, const OptionalTensor& found_inf) {
  kernels::adagrad({"_fused_adagrad_", parameters, gradients, rate, weight_decay, maximize, grad_scale, found_inf},
                   {square_sums, step_counts, rate_decay, eps});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  const auto define = [&](const char* name, auto* function) {
    m.impl(name, function);
    exempt_from_overlap_guard(name);
  };
  define("_fused_sgd_", fused_sgd<double>);
  define("_fused_sgd_.tensor_lr", fused_sgd<const at::Tensor&>);
  define("_fused_adam_", fused_adam<double, false>);
  define("_fused_adam_.tensor_lr", fused_adam<const at::Tensor&, false>);
  define("_fused_adamw_", fused_adam<double, true>);
  define("_fused_adamw_.tensor_lr", fused_adam<const at::Tensor&, true>);
  define("_fused_adagrad_", fused_adagrad<double>);
  define("_fused_adagrad_.tensor_lr", fused_adagrad<const at::Tensor&>);
}

}  // namespace torch_vk::ops
