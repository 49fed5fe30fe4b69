// What the fused kernels of attention ask of their operands.
#pragma once

#include "kernels/attention/attention.h"

namespace torch_vk::ops {

// Why they cannot take these tensors, or null if they can. Sizes may be symbolic while tracing.
const char* attention_obstacle(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                               const at::Tensor& mask);

// Raises if there is an obstacle.
kernels::Attention checked_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                     const at::Tensor& bias, double dropout, bool causal, std::optional<double> scale);

// Raises unless these are what the forward pass gave, and a gradient for its output.
void check_saved(const kernels::Attention& inputs, const at::Tensor& gradient, const at::Tensor& output,
                 const at::Tensor& logsumexp);

}  // namespace torch_vk::ops
