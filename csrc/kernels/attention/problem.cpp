#include "kernels/attention/problem.h"

namespace torch_vk::kernels {

AttentionOperand::AttentionOperand(Address first, const at::Tensor& tensor) : address(first) {
  if (!tensor.defined()) return;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    strides[4 - tensor.dim() + dim] = tensor.size(dim) == 1 ? 0 : to_uint(tensor.stride(dim));
  }
}

AttentionProblem attention_problem(Launch& launch, const Attention& inputs, AttentionOperand result, Address logsumexp,
                                   Philox source) {
  // The passes of the gradient take up to twice this.
  const int64_t keys = inputs.sequences ? inputs.sequences->longest : inputs.key.size(2);
  launch.multiplies(static_cast<double>(inputs.query.numel()) * keys * 2, inputs.query.scalar_type());
  return {.query = read_operand(launch, inputs.query),
          .key = read_operand(launch, inputs.key),
          .value = read_operand(launch, inputs.value),
          .bias = read_operand(launch, inputs.bias),
          .result = result,
          .logsumexp = logsumexp,
          .source = source,
          .heads = to_uint(inputs.query.size(1)),
          .heads_per_key = to_uint(inputs.query.size(1) / inputs.key.size(1)),
          .queries = to_uint(inputs.query.size(2)),
          .keys = to_uint(inputs.key.size(2)),
          .depth = to_uint(inputs.query.size(3)),
          .value_depth = to_uint(inputs.value.size(3)),
          .scale = static_cast<float>(inputs.scale),
          .dropout = static_cast<float>(inputs.dropout)};
}

Variant attention_variant(const Attention& inputs, uint32_t threads, int depth) {
  return {.threads = threads,
          .defines = {{"Data", inputs.query.scalar_type()},
                      {"Bias", inputs.bias.defined() ? inputs.bias.scalar_type() : at::kFloat},
                      {"Float32", at::kFloat},
                      {"DEPTH", depth},
                      {"ALIGNED", has_aligned_heads(inputs)},
                      {"CAUSAL", inputs.causal},
                      {"HAS_BIAS", inputs.bias.defined()}}};
}

bool has_aligned_heads(const Attention& inputs) {
  const int64_t vector = 16 / inputs.query.element_size();
  return inputs.query.size(3) % vector == 0 && inputs.value.size(3) % vector == 0;
}

}  // namespace torch_vk::kernels
