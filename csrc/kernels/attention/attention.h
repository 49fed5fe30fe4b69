// Scaled dot-product attention that never holds the matrix of scores.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <optional>

#include "kernels/attention/flex.h"

namespace torch_vk::kernels {

constexpr int64_t kLargestHeadSize = 512;

// Sequences that are packed end to end, and attend only within themselves. Results outside all of them are zero.
struct Sequences {
  // int32, dense. The first row opens with their count. Then each has a row: its first query and how many, and the same
  // for its keys. They must be in order, and must not overlap.
  at::Tensor table;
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
  std::optional<Sequences> sequences;  // Takes the place of `bias`.
  const Flex* flex = nullptr;          // Takes the place of `bias` and `causal`.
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
