// The negative log-likelihood loss, of vectors and of images.
#include "kernels/loss/nll_loss.h"

#include <ATen/OpMathType.h>
#include <ATen/core/Reduction.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/nll_loss_backward_meta.h>
#include <ATen/ops/nll_loss_forward_meta.h>

#include "backend/tensor.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;

// Float32 beside half types, in which a count of labels would round or overflow.
at::TensorOptions total_options(const Tensor& self) {
  return self.options().dtype(at::toOpMathType(self.scalar_type()));
}

struct Forward : at::meta::structured_nll_loss_forward {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `structured` finds it by this name.
  void meta(const Tensor& self, const Tensor& target, at::OptionalTensorRef weight, int64_t reduction,
            int64_t ignore_index) {
    const bool widens = !maybe_get_output(1).defined() && self.itemsize() == 2;
    structured_nll_loss_forward::meta(self, target, std::move(weight), reduction, ignore_index);
    if (widens) set_output_raw_strided(1, {}, {}, total_options(self));
  }
};

void forward(const Tensor& self, const Tensor& target, const at::OptionalTensorRef& weight, int64_t reduction,
             int64_t ignore_index, const Tensor& out, const Tensor& total_weight) {
  kernels::nll_loss({target, weight.getTensorRef(), reduction, ignore_index}, out, total_weight, self);
}

void backward(const Tensor& grad, const Tensor& /*self*/, const Tensor& target, const at::OptionalTensorRef& weight,
              int64_t reduction, int64_t ignore_index, const Tensor& total_weight, const Tensor& out) {
  kernels::nll_loss_backward({target, weight.getTensorRef(), reduction, ignore_index}, out, grad, total_weight);
}

void check_images(const Tensor& self, const Tensor& target, const Tensor& weight) {
  TORCH_CHECK(self.dim() == 4 && target.dim() == 3 && self.size(0) == target.size(0) &&
                  self.sizes().slice(2) == target.sizes().slice(1),
              "nll_loss2d: size mismatch: expected input [N, C, H, W] and target [N, H, W], but got ", self.sizes(),
              " and ", target.sizes());
  TORCH_CHECK(target.scalar_type() == at::kLong || target.scalar_type() == at::kByte,
              "nll_loss2d: expected target dtype to be Long or Byte, but got ", target.scalar_type());
  TORCH_CHECK(!weight.defined() || (weight.dim() <= 1 && weight.numel() == self.size(1)),
              "nll_loss2d: weight tensor should be defined either for all ", self.size(1),
              " classes or no classes, but got weight of shape ", weight.sizes());
}

std::tuple<Tensor&, Tensor&> forward_2d_out(const Tensor& self, const Tensor& target,
                                            const std::optional<Tensor>& optional_weight, int64_t reduction,
                                            int64_t ignore_index, Tensor& out, Tensor& total_weight) {
  const Tensor weight = optional_weight.value_or(Tensor());
  check_same_device("nll_loss2d", {&self, &target, &weight, &out, &total_weight});
  check_images(self, target, weight);
  at::native::resize_output(out, reduction == at::Reduction::None ? target.sizes() : c10::IntArrayRef());
  at::native::resize_output(total_weight, {});
  kernels::nll_loss({target, weight, reduction, ignore_index}, out, total_weight, self);
  return {out, total_weight};
}

std::tuple<Tensor, Tensor> forward_2d(const Tensor& self, const Tensor& target, const std::optional<Tensor>& weight,
                                      int64_t reduction, int64_t ignore_index) {
  Tensor out = empty({0}, self.options());
  Tensor total_weight = empty({}, total_options(self));
  return forward_2d_out(self, target, weight, reduction, ignore_index, out, total_weight);
}

Tensor& backward_2d_out(const Tensor& grad, const Tensor& self, const Tensor& target,
                        const std::optional<Tensor>& optional_weight, int64_t reduction, int64_t ignore_index,
                        const Tensor& total_weight, Tensor& out) {
  const Tensor weight = optional_weight.value_or(Tensor());
  check_same_device("nll_loss2d_backward", {&self, &grad, &target, &weight, &total_weight, &out});
  check_images(self, target, weight);
  TORCH_CHECK((reduction == at::Reduction::None ? grad.sizes() == target.sizes() : grad.numel() == 1) &&
                  total_weight.numel() == 1,
              "nll_loss2d_backward: expected one gradient for each loss and one total weight, but got shapes ",
              grad.sizes(), " and ", total_weight.sizes());
  at::native::resize_output(out, self.sizes());
  kernels::nll_loss_backward({target, weight, reduction, ignore_index}, out, grad, total_weight);
  return out;
}

Tensor backward_2d(const Tensor& grad, const Tensor& self, const Tensor& target, const std::optional<Tensor>& weight,
                   int64_t reduction, int64_t ignore_index, const Tensor& total_weight) {
  Tensor out = empty(self.sizes(), self.options().memory_format(self.suggest_memory_format()));
  return backward_2d_out(grad, self, target, weight, reduction, ignore_index, total_weight, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<Forward, 2>(m, "nll_loss_forward", "nll_loss_forward.output", forward);
  structured<at::meta::structured_nll_loss_backward>(m, "nll_loss_backward", "nll_loss_backward.grad_input", backward);
  m.impl("nll_loss2d_forward", forward_2d);
  m.impl("nll_loss2d_forward.output", forward_2d_out);
  m.impl("nll_loss2d_backward", backward_2d);
  m.impl("nll_loss2d_backward.grad_input", backward_2d_out);
}

}  // namespace torch_vk::ops
