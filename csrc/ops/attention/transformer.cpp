// The fast paths that nn.MultiheadAttention and nn.TransformerEncoder take in eval mode, on our fused attention.
// Given a padding mask the encoder passes nested tensors, which are padded again here.
#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/_nested_from_padded_native.h>
#include <ATen/ops/_nested_tensor_from_mask_left_aligned_native.h>
#include <ATen/ops/_nested_tensor_from_mask_native.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <ATen/ops/to_padded_tensor_native.h>
#include <torch/library.h>

#include <cmath>

namespace torch_vk::ops {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;

// What `mask_type` calls a mask of shape [batch, key]. The others broadcast to the scores as they are.
constexpr int64_t kPaddingMask = 1;

// A nested tensor of sequences [length, features], as one padded tensor.
class PaddedSequences {
 public:
  explicit PaddedSequences(const Tensor& nested) : nested_(at::native::get_nested_tensor_impl(nested)) {
    TORCH_CHECK(nested.dim() == 3 && nested_->opt_size(2) && at::native::nested_tensor_impl_is_contiguous(nested_),
                "Attention on \"vk\" takes nested tensors only as contiguous sequences of one embedding size");
    const int64_t features = nested_->size(2);
    const Tensor lengths = nested_->get_nested_sizes().select(1, 0);
    const int64_t longest = lengths.max().item<int64_t>();
    const Tensor padding_on_host = at::arange(longest, lengths.options()).ge(lengths.unsqueeze(1));
    padding_ = padding_on_host.to(nested.device());
    rows_ = padding_on_host.logical_not().flatten().nonzero().flatten().to(nested.device());
    const Tensor packed = nested_->get_buffer().view({-1, features});
    padded_ = packed.new_zeros({padding_.size(0), longest, features});
    padded_.flatten(0, 1).index_copy_(0, rows_, packed);
  }

  const Tensor& padded() const { return padded_; }
  const Tensor& padding() const { return padding_; }

  Tensor nest(const Tensor& padded) const {
    return at::detail::make_tensor<at::native::NestedTensorImpl>(padded.flatten(0, 1).index_select(0, rows_).flatten(),
                                                                 nested_->get_nested_sizes());
  }

 private:
  const at::native::NestedTensorImpl* nested_;
  Tensor padded_;
  Tensor padding_;
  Tensor rows_;
};

// As on the CPU, whatever is not zero in the mask hides a key.
OptionalTensor visible_keys(const OptionalTensor& mask, std::optional<int64_t> mask_type) {
  if (!mask || !mask->defined()) return std::nullopt;
  const Tensor visible = mask->logical_not();
  return mask_type == kPaddingMask && visible.dim() == 2 ? visible.unsqueeze(1).unsqueeze(1) : visible;
}

std::tuple<Tensor, Tensor> multi_head_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                                int64_t features, int64_t heads, const Tensor& in_weight,
                                                const Tensor& in_bias, const Tensor& out_weight, const Tensor& out_bias,
                                                const OptionalTensor& mask, bool need_weights, bool average_weights,
                                                std::optional<int64_t> mask_type) {
  const bool self_attention = query.is_same(key) && key.is_same(value);
  if (query.is_nested() || key.is_nested() || value.is_nested()) {
    TORCH_CHECK(self_attention && !mask, "multi_head_attention: nested tensors need self-attention with no mask");
    const PaddedSequences sequences(query);
    const Tensor& x = sequences.padded();
    auto [output, weights] = multi_head_attention(x, x, x, features, heads, in_weight, in_bias, out_weight, out_bias,
                                                  sequences.padding(), need_weights, average_weights, kPaddingMask);
    const Tensor padding = sequences.padding().unsqueeze(2);
    if (need_weights) weights.masked_fill_(average_weights ? padding : padding.unsqueeze(1), 0);
    return {sequences.nest(output), weights};
  }
  TORCH_CHECK(query.dim() == 3 && key.dim() == 3 && value.dim() == 3 && heads > 0 && features % heads == 0,
              "multi_head_attention: expected tensors of three dimensions and ", features,
              " features that divide into ", heads, " heads, but got ", query.sizes(), ", ", key.sizes(), " and ",
              value.sizes());

  const Tensor all = self_attention ? at::linear(query, in_weight, in_bias) : Tensor();
  const auto project = [&](const Tensor& x, int64_t part) {
    const auto share = [&](const Tensor& of, int64_t dim) { return of.narrow(dim, part * features, features); };
    const Tensor projected = self_attention ? share(all, 2) : at::linear(x, share(in_weight, 0), share(in_bias, 0));
    return projected.unflatten(2, {heads, features / heads}).transpose(1, 2);
  };
  const Tensor q = project(query, 0), k = project(key, 1), v = project(value, 2);
  const OptionalTensor visible = visible_keys(mask, mask_type);
  const auto merge = [&](const Tensor& x) { return at::linear(x.transpose(1, 2).flatten(2), out_weight, out_bias); };
  if (!need_weights) return {merge(at::scaled_dot_product_attention(q, k, v, visible)), Tensor()};

  Tensor scores = q.div(std::sqrt(static_cast<double>(q.size(3)))).matmul(k.mT());
  if (visible) scores.masked_fill_(visible->logical_not(), -HUGE_VAL);
  const Tensor weights = scores.softmax(3);
  return {merge(weights.matmul(v)), average_weights ? weights.mean(1) : weights};
}

Tensor encoder_layer(const Tensor& source, int64_t features, int64_t heads, const Tensor& in_weight,
                     const Tensor& in_bias, const Tensor& out_weight, const Tensor& out_bias, bool use_gelu,
                     bool norm_first, double eps, const Tensor& norm_weight1, const Tensor& norm_bias1,
                     const Tensor& norm_weight2, const Tensor& norm_bias2, const Tensor& weight1, const Tensor& bias1,
                     const Tensor& weight2, const Tensor& bias2, const OptionalTensor& mask,
                     std::optional<int64_t> mask_type) {
  const auto residual = [&](const Tensor& x, const Tensor& weight, const Tensor& bias, const auto& block) {
    const auto norm = [&](const Tensor& y) { return at::layer_norm(y, {features}, weight, bias, eps); };
    return norm_first ? x.add(block(norm(x))) : norm(x.add(block(x)));
  };
  const auto layer = [&](const Tensor& input, const OptionalTensor& hidden, std::optional<int64_t> hidden_type) {
    const Tensor attended = residual(input, norm_weight1, norm_bias1, [&](const Tensor& x) {
      return std::get<0>(multi_head_attention(x, x, x, features, heads, in_weight, in_bias, out_weight, out_bias,
                                              hidden,
                                              /*need_weights=*/false, /*average_weights=*/false, hidden_type));
    });
    return residual(attended, norm_weight2, norm_bias2, [&](const Tensor& x) {
      const Tensor inner = at::linear(x, weight1, bias1);
      return at::linear(use_gelu ? at::gelu(inner) : inner.relu(), weight2, bias2);
    });
  };
  if (!source.is_nested()) return layer(source, mask, mask_type);
  TORCH_CHECK(!mask, "TransformerEncoderLayer: a nested tensor takes no mask");
  const PaddedSequences sequences(source);
  return sequences.nest(layer(sequences.padded(), sequences.padding(), kPaddingMask));
}

void register_layers(torch::Library& m) {
  m.impl("_native_multi_head_attention", multi_head_attention);
  m.impl("_transformer_encoder_layer_fwd", encoder_layer);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_layers(m);
  m.impl("_nested_tensor_from_mask", at::native::NestedTensor_nested_tensor_from_mask);
  m.impl("_nested_tensor_from_mask_left_aligned", at::native::NestedTensor_nested_tensor_from_mask_left_aligned);
  m.impl("_nested_from_padded", [](const at::Tensor& padded, const at::Tensor& sizes, bool transposes) {
    return at::native::nested_from_padded_generic(padded, sizes.cpu(), transposes);
  });
}

TORCH_LIBRARY_IMPL(aten, NestedTensorPrivateUse1, m) {
  register_layers(m);
  m.impl("to_padded_tensor", at::native::NestedTensor_to_padded_tensor_generic);
}

}  // namespace torch_vk::ops
