// An optimizer's step on one parameter, in one dispatch, with state in float32 or in blocks of 8-bit codes.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

inline constexpr int64_t kStateBlockSize = 256;

// average = retention * average + weight * (the gradient, or its square)
struct RunningAverage {
  at::Tensor values;
  at::Tensor absmax, table;  // Defined if the values are codes; see blocks.h.
  double retention, weight;
};

// The direction of the step, from the averages m, v and slow, in that order. Mirrors step.glsl.
enum class StepRule : uint8_t {
  adam,      // (m + mixture * slow) / (sqrt(v) + eps), where `slow` is optional
  momentum,  // m
  lion,      // sign(mixture * (m before the step) + (1 - mixture) * gradient)
  rmsprop,   // gradient / (sqrt(v) + eps), with no m
};

// Contiguous tensors, whose sizes the operator has checked.
//   gradient = gradient_scale * gradient + penalty * parameter
//   parameter = decay * parameter - rate * direction
struct BlockwiseStep {
  StepRule rule;
  at::Tensor parameter, gradient;
  at::Tensor directions;  // If defined, it gets the directions in float32, and the parameter stays as it is.
  c10::SmallVector<RunningAverage, 3> averages;
  double gradient_scale, penalty, decay, rate, eps, mixture;
};

void take_step(const BlockwiseStep& step);

}  // namespace torch_vk::kernels
