// Operators that PyTorch made for its own CPU and CUDA paths, but that others call too. Each is a public one's alias.
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <torch/library.h>

#include <cmath>

#include "backend/tensor.h"
#include "ops/support/indexing.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using Sizes = c10::IntArrayRef;
using Bias = const std::optional<Tensor>&;

Tensor convolve(const Tensor& self, const Tensor& weight, Bias bias, Sizes stride, Sizes padding, Sizes dilation,
                std::optional<Sizes> output_padding = std::nullopt) {
  const bool batched = self.dim() == weight.dim();
  const Tensor input = batched ? self : self.unsqueeze(0);
  const int64_t groups = output_padding ? 1 : input.size(1) / std::max<int64_t>(weight.size(1), 1);
  const std::array<int64_t, 1> none{0};
  const Tensor out = at::convolution(input, weight, bias, stride, padding, dilation, output_padding.has_value(),
                                     output_padding.value_or(none), groups);
  return batched ? out : out.squeeze(0);
}

Tensor plain(const Tensor& self, const Tensor& weight, Sizes /*kernel*/, Bias bias, Sizes stride, Sizes padding) {
  return convolve(self, weight, bias, stride, padding, {1});
}

std::tuple<Tensor, Tensor, Tensor> plain_backward(const Tensor& grad, const Tensor& self, const Tensor& weight,
                                                  Sizes /*kernel*/, Sizes stride, Sizes padding,
                                                  std::array<bool, 3> wanted) {
  return at::convolution_backward(grad, self, weight, weight.sizes().slice(0, 1), stride, padding, {1, 1},
                                  /*transposed=*/false, {0, 0}, self.size(1) / weight.size(1), wanted);
}

Tensor dilated(const Tensor& self, const Tensor& weight, Sizes /*kernel*/, Bias bias, Sizes stride, Sizes padding,
               Sizes dilation) {
  return convolve(self, weight, bias, stride, padding, dilation);
}

Tensor transposed(const Tensor& self, const Tensor& weight, Sizes /*kernel*/, Bias bias, Sizes stride, Sizes padding,
                  Sizes output_padding, Sizes dilation) {
  return convolve(self, weight, bias, stride, padding, dilation, output_padding);
}

template <class... Rest>
void convolution(torch::Library& m, const char* name, const char* out_name,
                 Tensor (*function)(const Tensor&, Rest...)) {
  m.impl(name, function);
  m.impl(out_name, [name, function](const Tensor& self, Rest... rest, Tensor& out) -> Tensor& {
    const Tensor result = function(self, rest...);
    prepare_out(name, out, result.sizes(), result.scalar_type(), {&self});
    return out.copy_(result);
  });
}

Tensor masked_scale(const Tensor& self, const Tensor& mask, double scale) { return self.mul(mask).mul_(scale); }

std::tuple<Tensor, Tensor> fused_dropout(const Tensor& self, double keep, std::optional<at::Generator> generator) {
  const Tensor mask = empty(self.sizes(), self.options().dtype(at::kByte)).bernoulli_(keep, std::move(generator));
  return {masked_scale(self, mask, keep == 0 ? 0 : 1 / keep), mask};
}

// From [batch, length, 3 * features] to a scaled query, a key and a value, each [batch, head, length, depth].
std::tuple<Tensor, Tensor, Tensor> split_projections(const Tensor& projections, const Tensor& bias, int64_t heads) {
  TORCH_CHECK(projections.dim() == 3, "_transform_bias_rescale_qkv: expected 3 dimensions, but got shape ",
              projections.sizes());
  const Tensor parts = projections.add(bias).unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4}).contiguous();
  return {parts[0].mul_(1 / std::sqrt(parts.size(-1))), parts[1], parts[2]};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  convolution(m, "_slow_conv2d_forward", "_slow_conv2d_forward.output", plain);
  m.impl("_slow_conv2d_backward.output_mask", plain_backward);
  convolution(m, "slow_conv3d_forward", "slow_conv3d_forward.output", plain);
  convolution(m, "slow_conv_transpose2d", "slow_conv_transpose2d.out", transposed);
  convolution(m, "slow_conv_transpose3d", "slow_conv_transpose3d.out", transposed);
  convolution(m, "_conv_depthwise2d", "_conv_depthwise2d.out", dilated);
  for (const char* name : {"slow_conv_dilated2d", "slow_conv_dilated3d", "conv_depthwise3d"}) m.impl(name, dilated);

  m.impl("_masked_scale", masked_scale);
  m.impl("_fused_dropout", fused_dropout);
  m.impl("_transform_bias_rescale_qkv", split_projections);
}

}  // namespace torch_vk::ops
