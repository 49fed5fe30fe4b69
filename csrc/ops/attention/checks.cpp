#include "ops/attention/checks.h"

#include <ATen/ExpandUtils.h>

#include <cmath>

namespace torch_vk::ops {

using at::Tensor;

namespace {

bool is_supported(c10::ScalarType dtype) { return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16; }

}  // namespace

const char* attention_obstacle(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
  for (const Tensor* tensor : {&query, &key, &value}) {
    if (tensor->is_nested() || tensor->dim() != 4) return "query, key and value must have four dimensions";
    if (tensor->dtype() != query.dtype() || !is_supported(query.scalar_type())) {
      return "query, key and value must all be float32, float16 or bfloat16";
    }
    if (tensor->sym_numel() == 0) return "query, key and value must not be empty";
    if (tensor->sym_size(0) != query.sym_size(0)) return "query, key and value must have one batch size";
    if (tensor->sym_size(3) > kernels::kLargestHeadSize) return "the head size must be at most 512";
  }
  if (key.sym_size(3) != query.sym_size(3)) return "query and key must have one head size";
  if (key.sym_size(1) != value.sym_size(1) || key.sym_size(2) != value.sym_size(2)) {
    return "key and value must have as many heads and positions as each other";
  }
  if (query.sym_size(1) % key.sym_size(1) != 0) return "the key's heads must divide the query's";
  if (!mask.defined()) return nullptr;
  const std::array scores{query.sym_size(0), query.sym_size(1), query.sym_size(2), key.sym_size(2)};
  return at::is_expandable_to(mask.sym_sizes(), c10::SymIntArrayRef(scores)) ? nullptr
                                                                             : "the mask must broadcast to the scores";
}

kernels::Attention checked_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
                                     double dropout, bool causal, std::optional<double> scale) {
  const char* reason = attention_obstacle(query, key, value, bias);
  TORCH_CHECK(reason == nullptr, "scaled_dot_product_attention: ", reason, ", but got query ", query.sizes(), ", key ",
              key.sizes(), " and value ", value.sizes());
  TORCH_CHECK(!bias.defined() || is_supported(bias.scalar_type()),
              "scaled_dot_product_attention: an additive mask must be float32, float16 or bfloat16, but got ",
              bias.dtype());
  TORCH_CHECK(dropout >= 0 && dropout <= 1, "dropout probability has to be between 0 and 1, but got ", dropout);
  return {.query = query,
          .key = key,
          .value = value,
          .bias = bias,
          .scale = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3)))),
          .causal = causal,
          .dropout = dropout};
}

void check_saved(const kernels::Attention& inputs, const Tensor& gradient, const Tensor& output,
                 const Tensor& logsumexp) {
  const Tensor &query = inputs.query, &value = inputs.value;
  const std::array sizes{query.size(0), query.size(1), query.size(2), value.size(3)};
  for (const Tensor* tensor : {&gradient, &output}) {
    TORCH_CHECK(tensor->sizes().equals(sizes) && tensor->dtype() == query.dtype(),
                "scaled_dot_product_attention: the output and its gradient must be ", query.dtype(), " of shape ",
                c10::IntArrayRef(sizes), ", but got ", tensor->dtype(), " of shape ", tensor->sizes());
  }
  TORCH_CHECK(logsumexp.sizes() == query.sizes().slice(0, 3) && logsumexp.scalar_type() == at::kFloat,
              "scaled_dot_product_attention: logsumexp must be what the forward pass returned");
}

}  // namespace torch_vk::ops
