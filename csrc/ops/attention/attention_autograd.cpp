// The gradient of attention in plain operators, for a program that goes on to differentiate it. That holds the scores.
#include <ATen/TensorOperators.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable_backward_ops.h>
#include <torch/library.h>

#include <cmath>
#include <limits>

#include "ops/support/transforms.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::SymInt;
using FusedBackward = at::_ops::_scaled_dot_product_fused_attention_overrideable_backward;

// What dropout multiplied each weight by. That is the gradient of a bias, where every weight and its gradient are one.
Tensor dropout_factors(const Tensor& weights, double dropout, const Tensor& seed, const Tensor& offset) {
  const at::NoGradGuard constant;
  const auto column = [&](const SymInt& rows, int value) {
    return weights.new_full_symint({weights.sym_size(0), weights.sym_size(1), rows, 1}, value);
  };
  const SymInt queries = weights.sym_size(2);
  const SymInt keys = weights.sym_size(3);
  const Tensor zeros = column(queries, 0);
  return std::get<3>(FusedBackward::call(column(queries, 1), zeros, column(keys, 0), column(keys, 1),
                                         weights.new_zeros_symint(weights.sym_sizes()), {false, false, false, true},
                                         zeros, zeros.squeeze(3), {}, {}, queries, keys, dropout, /*is_causal=*/false,
                                         seed, offset, std::nullopt));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> attention_backward(
    const Tensor& gradient, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
    std::array<bool, 4> wanted, const Tensor& output, const Tensor& logsumexp, const Tensor& cum_seq_q,
    const Tensor& cum_seq_k, SymInt max_q, SymInt max_k, double dropout, bool causal, const Tensor& seed,
    const Tensor& offset, std::optional<double> scale) {
  if (!gradient.defined() || !(at::GradMode::is_enabled() || is_transformed({&gradient}))) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return FusedBackward::call(gradient, query, key, value, bias, wanted, output, logsumexp, cum_seq_q, cum_seq_k,
                               std::move(max_q), std::move(max_k), dropout, causal, seed, offset, scale);
  }
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::DispatchKey::AutocastPrivateUse1);
  const SymInt sharing = query.sym_size(1) / key.sym_size(1);
  const double factor = scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));
  const Tensor upstream = gradient.to(at::kFloat);
  const Tensor queries = query.to(at::kFloat) * factor;
  const Tensor keys = key.to(at::kFloat).repeat_interleave_symint(sharing, 1);
  const Tensor values = value.to(at::kFloat).repeat_interleave_symint(sharing, 1);

  Tensor scores = queries.matmul(keys.mT());
  if (bias.defined()) scores = scores + bias;
  if (causal) {
    const Tensor later = scores.new_ones_symint(scores.sym_sizes().slice(2), at::kBool).triu(1);
    scores = scores.masked_fill(later, -std::numeric_limits<float>::infinity());
  }
  const Tensor weights = at::_safe_softmax(scores, -1);
  const Tensor kept = dropout > 0 ? weights * dropout_factors(weights.detach(), dropout, seed, offset) : weights;
  const Tensor weighted = kept * upstream.matmul(values.mT());
  const Tensor of_scores = weighted - weights * weighted.sum(-1, /*keepdim=*/true);

  const auto shared = [&](const Tensor& by_head) {
    const Tensor grouped = by_head.reshape_symint({key.sym_size(0), key.sym_size(1), sharing, key.sym_size(2), -1});
    return grouped.sum(2).to(key.dtype());
  };
  return {wanted[0] ? (of_scores.matmul(keys) * factor).to(query.dtype()) : Tensor(),
          wanted[1] ? shared(of_scores.mT().matmul(queries)) : Tensor(),
          wanted[2] ? shared(kept.mT().matmul(upstream)) : Tensor(),
          wanted[3] && bias.defined() ? of_scores.sum_to_size_symint(bias.sym_sizes()).to(bias.dtype()) : Tensor()};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_scaled_dot_product_fused_attention_overrideable_backward", attention_backward);
}

}  // namespace torch_vk::ops
