#include "kernels/loss/nll_loss.h"

#include <ATen/OpMathType.h>
#include <ATen/core/Reduction.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/layout.h"
#include "kernels/reduce/reduce.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;

// Samples that one thread takes. Mirrors nll_loss.glsl.
constexpr int64_t kSteps = 4;

struct Strides {
  uint32_t image = 0, row = 0, column = 0;
};

struct Arguments {
  Address scores, target, weight, losses, total_weight, partials;
  Bounds bounds;
  int64_t ignore_index;
  uint32_t count, classes, class_stride, weight_stride, reduction;
  Divisor height, width;
  Strides score_strides, target_strides, loss_strides;
};

// The last two dimensions are those of an image, if the target has them.
Strides strides_of(const Tensor& tensor, bool images) {
  if (tensor.dim() == 0) return {};
  const uint32_t first = to_uint(tensor.stride(0));
  return images ? Strides{first, to_uint(tensor.stride(-2)), to_uint(tensor.stride(-1))} : Strides{first};
}

// Going backward, `losses` and `total_weight` are read and `scores` is written. Returns the groups' sums of the losses
// and of the weights, if those have yet to be added up.
Tensor launch_nll(const NllLoss& loss, const Tensor& scores, const Tensor& losses, const Tensor& total_weight,
                  bool backward) {
  static const Kernel kernel("nll_loss", "loss/nll_loss.glsl");
  check_dtype(kernel.name(), scores.scalar_type(), kFloats);
  const Tensor& target = loss.target;
  const bool images = target.dim() == 3;
  const int64_t class_dim = scores.dim() == 1 ? 0 : 1;
  const int64_t count = scores.dim() == 1 ? 1 : target.numel();
  // A lone sample's weight is reported even without a reduction.
  int64_t reduction = loss.reduction;
  if (scores.dim() == 1 && reduction == at::Reduction::None) reduction = at::Reduction::Sum;
  const c10::ScalarType real = at::toOpMathType(scores.scalar_type());

  Launch launch(scores.device());
  // Even with no samples, one group writes the totals.
  const int64_t groups = std::max<int64_t>(ceil_div(count, launch.threads() * kSteps), 1);
  Tensor partials;
  if (!backward && reduction != at::Reduction::None && groups > 1)
    partials = empty({2, groups}, scores.options().dtype(real));
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Common", real},
                      {"Data", scores.scalar_type()},
                      {"Loss", losses.scalar_type()},
                      {"Total", total_weight.scalar_type()},
                      {"Target", target.scalar_type()},
                      {"Weight", loss.weight.defined() ? loss.weight.scalar_type() : real},
                      {"BACKWARD", backward}}},
         {groups},
         Arguments{.scores = backward ? launch.write(scores) : launch.read(scores),
                   .target = launch.read(target),
                   .weight = launch.read(loss.weight),
                   .losses = backward ? launch.read(losses) : launch.write(losses),
                   .total_weight = backward ? launch.read(total_weight) : launch.write(total_weight),
                   .partials = launch.write(partials),
                   .bounds = launch.bounds("nll_loss"),
                   .ignore_index = loss.ignore_index,
                   .count = to_uint(count),
                   .classes = to_uint(scores.size(class_dim)),
                   .class_stride = to_uint(scores.stride(class_dim)),
                   .weight_stride = loss.weight.defined() && loss.weight.dim() > 0 ? to_uint(loss.weight.stride(0)) : 0,
                   .reduction = to_uint(reduction),
                   .height = Divisor(images ? target.size(1) : 1),
                   .width = Divisor(images ? target.size(2) : 1),
                   .score_strides = strides_of(scores, images),
                   .target_strides = strides_of(target, images),
                   .loss_strides = reduction == at::Reduction::None ? strides_of(losses, images) : Strides()});
  return partials;
}

}  // namespace

void nll_loss(const NllLoss& loss, const Tensor& out, const Tensor& total_weight, const Tensor& scores) {
  static const Reduce total("nll_loss_total", {.inputs = {"loss", "weight"},
                                               .outputs = {"result", "total_weight"},
                                               .scalars = {"averages"},
                                               .state = {"T loss", "T weight"},
                                               .identity = "0, 0",
                                               .step = "s.loss += loss; s.weight += weight;",
                                               .combine = "s.loss += t.loss; s.weight += t.weight;",
                                               .finish = "put(result, (averages != 0 ? s.loss / s.weight : s.loss));"
                                                         "put(total_weight, s.weight);"});
  const Tensor partials = launch_nll(loss, scores, out, total_weight, /*backward=*/false);
  if (!partials.defined()) return;
  total({.inputs = {partials[0], partials[1]},
         .dims = DimMask().flip(),
         .dtype = partials.scalar_type(),
         .outputs = {out, total_weight},
         .scalars = loss.reduction == at::Reduction::Mean ? 1.0 : 0.0});
}

void nll_loss_backward(const NllLoss& loss, const Tensor& grad_scores, const Tensor& grad, const Tensor& total_weight) {
  fill(grad_scores, 0);
  launch_nll(loss, grad_scores, grad, total_weight, /*backward=*/true);
}

}  // namespace torch_vk::kernels
