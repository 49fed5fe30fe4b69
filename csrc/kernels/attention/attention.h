// Scaled dot-product attention that never holds the matrix of scores.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

namespace torch_vk::kernels {

constexpr int64_t kLargestHeadSize = 512;

// Tensors are [batch, head, position, head size], with any strides, none empty, all float32 or of one half type.
// Keys and values may have fewer heads than queries, each then serving as many consecutive ones.
struct Attention {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor bias;  // Optional. Broadcasts to [batch, head, query, key].
  double scale;
  bool causal;
  double dropout;
};

struct AttentionResult {
  at::Tensor output;
  at::Tensor logsumexp;     // Of each query's scores, in float32.
  at::Tensor random_state;  // With dropout, its seed and offset: two int64 on the device.
};

AttentionResult attention(Attention inputs);

// The gradients of the query, the key, the value and the bias, where `wanted`. They repeat bit for bit.
std::array<at::Tensor, 4> attention_backward(Attention inputs, const AttentionResult& result,
                                             const at::Tensor& output_gradient, std::array<bool, 4> wanted);

}  // namespace torch_vk::kernels
