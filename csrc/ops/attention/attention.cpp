// Scaled dot-product attention. ATen asks which backend to take, and `overrideable` means ours.
#include "kernels/attention/attention.h"

#include <ATen/Context.h>
#include <ATen/ExpandUtils.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include <cmath>

#include "backend/tensor.h"
#include "ops/support/transforms.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::SymInt;

bool is_supported(c10::ScalarType dtype) { return dtype == at::kFloat || dtype == at::kHalf || dtype == at::kBFloat16; }

// Why the fused kernels cannot take these tensors, or null if they can. Sizes may be symbolic while tracing.
const char* obstacle(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask) {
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

// Asking for any of CUDA's fused backends, as many models do, gets ours.
bool fused_backend_enabled(const at::Context& context) {
  return context.userEnabledOverrideableSDP() || context.userEnabledFlashSDP() ||
         context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();
}

int64_t choose_backend(const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& mask,
                       double /*dropout*/, bool /*causal*/, std::optional<double> /*scale*/, bool grouped) {
  const at::Context& context = at::globalContext();
  const Tensor bias = mask.value_or(Tensor());
  const char* reason =
      fused_backend_enabled(context) ? obstacle(query, key, value, bias) : "the fused backends are disabled";
  if (reason == nullptr && !grouped && key.sym_size(1) != query.sym_size(1) && key.sym_size(1) != 1) {
    reason = "a key with fewer heads than the query needs enable_gqa=True";
  }
  TORCH_CHECK(reason == nullptr || context.userEnabledMathSDP(), "scaled_dot_product_attention: ", reason,
              ", or else SDPBackend.MATH must be enabled");
  const bool fused = reason == nullptr && !is_transformed({&query, &key, &value, &bias});
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

kernels::Attention checked_inputs(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
                                  double dropout, bool causal, std::optional<double> scale) {
  const char* reason = obstacle(query, key, value, bias);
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

std::tuple<Tensor, Tensor, Tensor, Tensor, SymInt, SymInt, Tensor, Tensor, Tensor> attention(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& bias, double dropout,
    bool causal, bool return_debug_mask, std::optional<double> scale) {
  TORCH_CHECK(!return_debug_mask, "scaled_dot_product_attention: \"vk\" has no debug mask to return");
  const auto [output, logsumexp, state] =
      kernels::attention(checked_inputs(query, key, value, bias.value_or(Tensor()), dropout, causal, scale));
  // Compiled graphs expect both numbers even without dropout.
  const auto number = [&](int64_t index) {
    return state.defined() ? state.select(0, index) : empty({}, query.options().dtype(at::kLong));
  };
  return {output, logsumexp, {}, {}, query.size(2), key.size(2), number(0), number(1), {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> attention_backward(
    const Tensor& gradient, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
    std::array<bool, 4> wanted, const Tensor& output, const Tensor& logsumexp, const Tensor& /*cum_seq_q*/,
    const Tensor& /*cum_seq_k*/, int64_t /*max_q*/, int64_t /*max_k*/, double dropout, bool causal, const Tensor& seed,
    const Tensor& offset, std::optional<double> scale) {
  if (!gradient.defined()) return {};
  kernels::Attention inputs = checked_inputs(query, key, value, bias, dropout, causal, scale);
  const std::array sizes{query.size(0), query.size(1), query.size(2), value.size(3)};
  for (const Tensor* tensor : {&gradient, &output}) {
    TORCH_CHECK(tensor->sizes().equals(sizes) && tensor->dtype() == query.dtype(),
                "scaled_dot_product_attention: the output and its gradient must be ", query.dtype(), " of shape ",
                c10::IntArrayRef(sizes), ", but got ", tensor->dtype(), " of shape ", tensor->sizes());
  }
  TORCH_CHECK(logsumexp.sizes() == query.sizes().slice(0, 3) && logsumexp.scalar_type() == at::kFloat,
              "scaled_dot_product_attention: logsumexp must be what the forward pass returned");
  const Tensor state =
      dropout > 0 ? at::stack({seed.squeeze(), offset.squeeze()}).to(query.device(), at::kLong) : Tensor();
  wanted[3] = wanted[3] && bias.defined();
  return std::tuple_cat(kernels::attention_backward(std::move(inputs), {output, logsumexp, state}, gradient, wanted));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(choose_backend);
  m.impl("_fused_sdp_choice", choose_backend);
  m.impl("_scaled_dot_product_fused_attention_overrideable", attention);
  m.impl("_scaled_dot_product_fused_attention_overrideable_backward", attention_backward);
}

}  // namespace torch_vk::ops
