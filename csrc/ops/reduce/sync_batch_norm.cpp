// The steps of SyncBatchNorm, which exchanges statistics between them. Each is a use of batch norm's own operators.
#include <ATen/native/Resize.h>
#include <ATen/ops/batch_norm_update_stats.h>
#include <ATen/ops/native_batch_norm.h>
#include <ATen/ops/native_batch_norm_backward.h>
#include <ATen/ops/ones_like.h>
#include <torch/library.h>

namespace torch_vk::ops {
namespace {

using at::Tensor;
using Optional = const std::optional<Tensor>&;

bool is_given(Optional tensor) { return tensor && tensor->defined(); }

Tensor scale_of(Optional weight, const Tensor& rstd) { return is_given(weight) ? rstd.mul(*weight) : rstd; }

// (input - mean) * scale + shift, by channel.
Tensor affine(const Tensor& input, const Tensor& mean, const Tensor& scale, Optional shift) {
  return std::get<0>(at::native_batch_norm(input, scale, shift, mean, at::ones_like(mean), /*training=*/false,
                                           /*momentum=*/0, /*eps=*/0));
}

std::tuple<Tensor, Tensor> stats(const Tensor& input, double eps) {
  const auto [mean, variance] = at::batch_norm_update_stats(input, {}, {}, /*momentum=*/0);
  return {mean, variance.add_(eps).rsqrt_()};
}

// Merges the ranks' statistics, which are the rows of `means` and `rstds`.
std::tuple<Tensor, Tensor> gather_stats_with_counts(const Tensor& /*input*/, const Tensor& means, const Tensor& rstds,
                                                    Optional running_mean, Optional running_var, double momentum,
                                                    double eps, const Tensor& counts) {
  const Tensor sizes = counts.to(means.scalar_type()).reshape({-1, 1});
  const Tensor total = sizes.sum();
  const Tensor mean = means.mul(sizes).sum(0).div_(total);
  const Tensor variances = rstds.pow(-2).sub_(eps).clamp_min_(0);
  const Tensor squares = variances.add_(means.sub(mean).square_()).mul_(sizes).sum(0);
  const auto update = [&](Optional running, const Tensor& value) {
    if (is_given(running)) running->copy_(running->to(value.scalar_type()).lerp(value, momentum));
  };
  update(running_mean, mean);
  update(running_var, squares.div(total.sub(1)));
  return {mean, squares.div_(total).add_(eps).rsqrt_()};
}

std::tuple<Tensor, Tensor> gather_stats(const Tensor& input, const Tensor& means, const Tensor& rstds,
                                        Optional running_mean, Optional running_var, double momentum, double eps,
                                        int64_t count) {
  const Tensor counts = means.new_full({means.size(0)}, count);
  return gather_stats_with_counts(input, means, rstds, running_mean, running_var, momentum, eps, counts);
}

Tensor normalize(const Tensor& input, Optional weight, Optional bias, const Tensor& mean, const Tensor& rstd,
                 double /*eps*/) {
  return affine(input, mean, scale_of(weight, rstd), bias);
}

Tensor& normalize_out(const Tensor& input, Optional weight, Optional bias, const Tensor& mean, const Tensor& rstd,
                      double eps, Tensor& out) {
  at::native::resize_output(out, input.sizes());
  return out.copy_(normalize(input, weight, bias, mean, rstd, eps));
}

// The sums of `grad` and of `grad * (input - mean)`, then the weight's and the bias's gradients.
std::tuple<Tensor, Tensor, Tensor, Tensor> backward_reduce(const Tensor& grad, const Tensor& input, const Tensor& mean,
                                                           const Tensor& rstd, Optional weight, bool /*wants_input*/,
                                                           bool wants_weight, bool wants_bias) {
  const auto [none, centred_sum, sum] = at::native_batch_norm_backward(
      grad, input, {}, {}, {}, mean, at::ones_like(mean), /*train=*/true, /*eps=*/0, {false, true, true});
  const at::ScalarType dtype = (is_given(weight) ? *weight : mean).scalar_type();
  return {sum, centred_sum, wants_weight ? centred_sum.mul(rstd).to(dtype) : Tensor(),
          wants_bias ? sum.to(dtype, /*non_blocking=*/false, /*copy=*/true) : Tensor()};
}

Tensor backward_input(const Tensor& grad, const Tensor& input, const Tensor& mean, const Tensor& rstd, Optional weight,
                      const Tensor& sum, const Tensor& centred_sum, const Tensor& counts) {
  const Tensor scale = scale_of(weight, rstd);
  const Tensor share = scale.div(counts.sum()).neg_();
  at::DimVector by_channel(input.dim() - 1, 1);
  by_channel.front() = -1;
  // The terms nearly cancel, so a half type is rounded only after their sum.
  const Tensor correction =
      affine(input.to(mean.scalar_type()), mean, rstd.square().mul_(centred_sum).mul_(share), sum.mul(share));
  return correction.addcmul_(grad, scale.view(by_channel)).to(input.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("batch_norm_stats", stats);
  m.impl("batch_norm_gather_stats", gather_stats);
  m.impl("batch_norm_gather_stats_with_counts", gather_stats_with_counts);
  m.impl("batch_norm_elemt", normalize);
  m.impl("batch_norm_elemt.out", normalize_out);
  m.impl("batch_norm_backward_reduce", backward_reduce);
  m.impl("batch_norm_backward_elemt", backward_input);
}

}  // namespace torch_vk::ops
