// What every attention kernel is told. Mirrors problem.glsl.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/elementwise/philox.h"

namespace torch_vk::kernels {

struct AttentionOperand {
  AttentionOperand() = default;
  // Missing leading dimensions, and those of size one, broadcast.
  AttentionOperand(Address first, const at::Tensor& tensor);

  Address address = 0;
  std::array<uint32_t, 4> strides{};
};

struct AttentionProblem {
  AttentionOperand query;
  AttentionOperand key;
  AttentionOperand value;
  AttentionOperand bias;
  AttentionOperand result;
  Address logsumexp;
  Philox source;
  uint32_t heads;
  uint32_t heads_per_key;
  uint32_t queries;
  uint32_t keys;
  uint32_t depth;
  uint32_t value_depth;
  float scale;
  float dropout;
};

inline AttentionOperand read_operand(Launch& launch, const at::Tensor& tensor) { return {launch.read(tensor), tensor}; }
inline AttentionOperand write_operand(Launch& launch, const at::Tensor& tensor) {
  return {launch.write(tensor), tensor};
}

// Declares the inputs to `launch`.
AttentionProblem attention_problem(Launch& launch, const Attention& inputs, AttentionOperand result, Address logsumexp,
                                   Philox source = {});

// The parameters of problem.glsl.
Variant attention_variant(const Attention& inputs, uint32_t threads, int depth);

// Whether both head sizes are whole vectors of 16 bytes.
bool has_aligned_heads(const Attention& inputs);

inline int64_t largest_head_size(const Attention& inputs) {
  return std::max(inputs.query.size(3), inputs.value.size(3));
}

}  // namespace torch_vk::kernels
