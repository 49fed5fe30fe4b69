// Scaled dot-product attention. ATen asks which backend to take, and `overrideable` means ours.
#include "kernels/attention/attention.h"

#include <ATen/Context.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "ops/attention/checks.h"
#include "ops/support/transforms.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::SymInt;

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
      fused_backend_enabled(context) ? attention_obstacle(query, key, value, bias) : "the fused backends are disabled";
  if (reason == nullptr && !grouped && key.sym_size(1) != query.sym_size(1) && key.sym_size(1) != 1) {
    reason = "a key with fewer heads than the query needs enable_gqa=True";
  }
  TORCH_CHECK(reason == nullptr || context.userEnabledMathSDP(), "scaled_dot_product_attention: ", reason,
              ", or else SDPBackend.MATH must be enabled");
  const bool fused = reason == nullptr && !is_transformed({&query, &key, &value, &bias});
  return static_cast<int64_t>(fused ? at::SDPBackend::overrideable : at::SDPBackend::math);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, SymInt, SymInt, Tensor, Tensor, Tensor> attention(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& bias, double dropout,
    bool causal, bool return_debug_mask, std::optional<double> scale) {
  TORCH_CHECK(!return_debug_mask, "scaled_dot_product_attention: \"vk\" has no debug mask to return");
  const kernels::AttentionResult result =
      kernels::attention(checked_attention(query, key, value, bias.value_or(Tensor()), dropout, causal, scale));
  // Compiled graphs expect both numbers even without dropout.
  const auto number = [&](int64_t index) {
    return result.random_state.defined() ? result.random_state.select(0, index)
                                         : empty({}, query.options().dtype(at::kLong));
  };
  return {result.output, result.logsumexp, {}, {}, query.size(2), key.size(2), number(0), number(1), {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> attention_backward(
    const Tensor& gradient, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
    std::array<bool, 4> wanted, const Tensor& output, const Tensor& logsumexp, const Tensor& /*cum_seq_q*/,
    const Tensor& /*cum_seq_k*/, int64_t /*max_q*/, int64_t /*max_k*/, double dropout, bool causal, const Tensor& seed,
    const Tensor& offset, std::optional<double> scale) {
  if (!gradient.defined()) return {};
  kernels::Attention inputs = checked_attention(query, key, value, bias, dropout, causal, scale);
  check_saved(inputs, gradient, output, logsumexp);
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
