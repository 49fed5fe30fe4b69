// The margin losses of classification, with one label for each sample or with several.
#include "kernels/loss/margin_loss.h"

#include <ATen/core/Reduction.h>
#include <ATen/native/LossMulti.h>

#include "kernels/copy/copy.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using kernels::MarginLoss;
using enum kernels::Dtypes;
using kernels::check_dtype;
using Weight = const std::optional<Tensor>&;

MarginLoss describe(const char* name, const Tensor& self, const Tensor& target, int64_t samples, int64_t classes) {
  check_dtype(name, self.scalar_type(), kFloats);
  TORCH_CHECK(target.scalar_type() == at::kLong, name, ": for the target, expected scalar type Long but found ",
              target.scalar_type());
  return {.scores = self.contiguous().view({samples, classes}), .labels = target.contiguous()};
}

MarginLoss one_label(const Tensor& self, const Tensor& target, const Scalar& p, const Scalar& margin, Weight weight) {
  const char* name = "multi_margin_loss";
  TORCH_CHECK(p.equal(1) || p.equal(2), name, ": only p == 1 and p == 2 supported, but got ", p);
  int64_t samples = 0, classes = 0;
  at::native::multi_margin_loss_shape_check(samples, classes, self.dim(), self, target, weight);
  MarginLoss loss = describe(name, self, target, samples, classes);
  if (weight && weight->defined()) {
    check_operand(name, "weight", *weight, weight->sizes(), self.scalar_type());
    loss.weight = weight->contiguous();
  }
  loss.margin = margin.toDouble();
  loss.squared = p.equal(2);
  return loss;
}

MarginLoss several_labels(const Tensor& self, const Tensor& target) {
  int64_t samples = 0, classes = 0;
  at::native::multilabel_margin_loss_shape_check(samples, classes, self.dim(), self, target);
  return describe("multilabel_margin_loss", self, target, samples, classes);
}

void forward(const MarginLoss& loss, int64_t reduction, const Tensor& out) {
  const Tensor losses = kernels::margin_losses(loss);
  if (reduction == at::Reduction::None) return kernels::copy(out, losses.view(out.sizes()));
  kernels::copy(out, reduction == at::Reduction::Mean ? losses.mean() : losses.sum());
}

void backward(const MarginLoss& loss, const Tensor& grad, int64_t reduction, const Tensor& out) {
  const int64_t samples = loss.scores.size(0);
  const int64_t losses = reduction == at::Reduction::None ? samples : 1;
  TORCH_CHECK(grad.dim() <= 1 && grad.numel() == losses && grad.dtype() == out.dtype(),
              "margin_loss_backward: Expected ", losses, " gradients of dtype ", out.scalar_type(), ", but got shape ",
              grad.sizes(), " and ", grad.scalar_type());
  if (samples == 0) return;
  const double scale = reduction == at::Reduction::Mean ? 1 / static_cast<double>(samples) : 1;
  kernels::copy(out, kernels::margin_loss_gradient(loss, grad.expand({samples}), scale).view(out.sizes()));
}

struct MultiMargin : at::impl::MetaBase {
  MarginLoss meta(const Tensor& self, const Tensor& target, const Scalar& p, const Scalar& margin, Weight weight,
                  int64_t reduction) {
    MarginLoss loss = one_label(self, target, p, margin, weight);
    set_output_raw_strided(0, reduction == at::Reduction::None ? target.sizes() : c10::IntArrayRef(), {},
                           self.options());
    return loss;
  }
};

void multi_margin(const MarginLoss& loss, const Tensor& /*self*/, const Tensor& /*target*/, const Scalar& /*p*/,
                  const Scalar& /*margin*/, Weight /*weight*/, int64_t reduction, const Tensor& out) {
  forward(loss, reduction, out);
}

struct MultiMarginBackward : at::impl::MetaBase {
  MarginLoss meta(const Tensor& /*grad*/, const Tensor& self, const Tensor& target, const Scalar& p,
                  const Scalar& margin, Weight weight, int64_t /*reduction*/) {
    MarginLoss loss = one_label(self, target, p, margin, weight);
    set_output_raw_strided(0, self.sizes(), {}, self.options());
    return loss;
  }
};

void multi_margin_backward(const MarginLoss& loss, const Tensor& grad, const Tensor& /*self*/, const Tensor& /*target*/,
                           const Scalar& /*p*/, const Scalar& /*margin*/, Weight /*weight*/, int64_t reduction,
                           const Tensor& out) {
  backward(loss, grad, reduction, out);
}

struct Multilabel : at::impl::MetaBase {
  MarginLoss meta(const Tensor& self, const Tensor& target, int64_t reduction) {
    MarginLoss loss = several_labels(self, target);
    const bool each = reduction == at::Reduction::None && self.dim() == 2;
    set_output_raw_strided(0, self.sizes().slice(0, each ? 1 : 0), {}, self.options());
    set_output_contiguous(1, target.sizes(), self.options());
    loss.is_label = maybe_get_output(1);
    return loss;
  }
};

void multilabel(const MarginLoss& loss, const Tensor& /*self*/, const Tensor& /*target*/, int64_t reduction,
                const Tensor& out, const Tensor& /*is_target*/) {
  kernels::mark_labels(loss);
  forward(loss, reduction, out);
}

struct MultilabelBackward : at::impl::MetaBase {
  MarginLoss meta(const Tensor& /*grad*/, const Tensor& self, const Tensor& target, int64_t /*reduction*/,
                  const Tensor& is_target) {
    MarginLoss loss = several_labels(self, target);
    check_operand("multilabel_margin_loss_backward", "is_target", is_target, target.sizes(), self.scalar_type());
    loss.is_label = is_target.contiguous();
    set_output_raw_strided(0, self.sizes(), {}, self.options());
    return loss;
  }
};

void multilabel_backward(const MarginLoss& loss, const Tensor& grad, const Tensor& /*self*/, const Tensor& /*target*/,
                         int64_t reduction, const Tensor& /*is_target*/, const Tensor& out) {
  backward(loss, grad, reduction, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<MultiMargin>(m, "multi_margin_loss", "multi_margin_loss.out", multi_margin);
  structured<MultiMarginBackward>(m, "multi_margin_loss_backward", "multi_margin_loss_backward.grad_input",
                                  multi_margin_backward);
  structured<Multilabel, 2>(m, "multilabel_margin_loss_forward", "multilabel_margin_loss_forward.output", multilabel);
  structured<MultilabelBackward>(m, "multilabel_margin_loss_backward", "multilabel_margin_loss_backward.grad_input",
                                 multilabel_backward);
}

}  // namespace torch_vk::ops
