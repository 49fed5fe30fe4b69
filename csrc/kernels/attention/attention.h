// Scaled dot-product attention that never holds the matrix of scores.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "kernels/attention/flex.h"

namespace torch_vk::kernels {

constexpr int64_t kLargestHeadSize = 512;

// For sequences that are packed end to end: which keys each query sees, and which queries see each key. Each is int32,
// with a dense row of the first position and the end. Neither may fall from one row to the next.
struct Ranges {
  at::Tensor of_queries, of_keys;
  int64_t longest;  // About the most keys that a query sees.
};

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
  // Either of these takes the place of `bias` and `causal`.
  std::optional<Ranges> ranges;
  const Flex* flex = nullptr;
};

struct AttentionResult {
  at::Tensor output;
  at::Tensor logsumexp;     // Of each query's scores, in float32. With `flex` it is in base two.
  at::Tensor random_state;  // With dropout, its seed and offset: two int64 on the device.
  // Only with `flex`: each query's largest score, in base two, and for the backward pass the gradient of `logsumexp`.
  at::Tensor largest_scores;
  at::Tensor logsumexp_gradient;
};

AttentionResult attention(Attention inputs);

// The gradients of the query, the key, the value and the bias, where `wanted`. They repeat bit for bit.
std::array<at::Tensor, 4> attention_backward(Attention inputs, const AttentionResult& result,
                                             const at::Tensor& output_gradient, std::array<bool, 4> wanted);

}  // namespace torch_vk::kernels
