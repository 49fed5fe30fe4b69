// Hinge losses between the scores of a sample's labels and those of its other classes.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// All tensors are contiguous. A label out of range raises IndexError at the next synchronization.
struct MarginLoss {
  at::Tensor scores;  // [samples, classes]
  // One for each sample. With `is_label` there is a row of them instead, which ends at its first -1.
  at::Tensor labels;
  at::Tensor is_label;  // Optional, and like the scores.
  at::Tensor weight;    // Optional: one for each class.
  double margin = 1;
  bool squared = false;
};

// Fills `is_label`.
void mark_labels(const MarginLoss& loss);

// Each sample's loss, in at least float32.
at::Tensor margin_losses(const MarginLoss& loss);

// The gradient of the scores. `grad` is a vector of any stride, with an element for each sample.
at::Tensor margin_loss_gradient(const MarginLoss& loss, const at::Tensor& grad, double scale);

}  // namespace torch_vk::kernels
