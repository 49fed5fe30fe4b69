// The negative log-likelihood of classes that a tensor names, and its gradient.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Any strides will do.
struct NllLoss {
  const at::Tensor& target;  // A number, [samples] or [samples, height, width].
  const at::Tensor& weight;  // One for each class, or undefined.
  int64_t reduction;
  int64_t ignore_index;
};

// `scores` is [classes], or has the classes after the samples.
void nll_loss(const NllLoss& loss, const at::Tensor& out, const at::Tensor& total_weight, const at::Tensor& scores);
void nll_loss_backward(const NllLoss& loss, const at::Tensor& grad_scores, const at::Tensor& grad,
                       const at::Tensor& total_weight);
}  // namespace torch_vk::kernels
