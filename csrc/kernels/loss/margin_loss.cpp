#include "kernels/loss/margin_loss.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {
namespace {

enum class Mode : uint8_t { mark, loss, gradient };  // Mirrors margin_loss.glsl.

constexpr uint32_t kThreads = 128;

void run(Mode mode, const MarginLoss& loss, const at::Tensor& out, const at::Tensor& grad = {}, double scale = 1) {
  static const Kernel kernel("margin_loss", "loss/margin_loss.glsl");
  const c10::ScalarType dtype = loss.scores.scalar_type();
  const int64_t classes = loss.scores.size(1);
  const bool multilabel = loss.is_label.defined();
  Launch launch(out.device());
  ArgumentPack arguments;
  arguments.add(std::array{launch.read(loss.scores), launch.read(loss.labels), launch.read(loss.is_label),
                           launch.read(loss.weight), launch.read(grad), launch.write(out)});
  arguments.add(launch.bounds(multilabel ? "multilabel_margin_loss" : "multi_margin_loss"));
  arguments.add_value(loss.margin, dtype);
  arguments.add_value(scale / static_cast<double>(classes), dtype);
  arguments.add(std::array{to_uint(classes), grad.defined() ? to_uint(grad.stride(0)) : 0, uint32_t{loss.squared}});
  launch(kernel,
         {.threads = kThreads,
          .defines = {{"Data", dtype},
                      {"Label", at::kLong},
                      {"Output", out.scalar_type()},
                      {"MODE", mode},
                      {"MULTILABEL", multilabel},
                      {"WEIGHTED", loss.weight.defined()}}},
         {loss.scores.size(0)}, arguments);
}

}  // namespace

void mark_labels(const MarginLoss& loss) {
  fill(loss.is_label, 0);
  run(Mode::mark, loss, loss.is_label);
}

at::Tensor margin_losses(const MarginLoss& loss) {
  const at::Tensor& scores = loss.scores;
  at::Tensor losses = empty({scores.size(0)}, scores.options().dtype(at::toOpMathType(scores.scalar_type())));
  run(Mode::loss, loss, losses);
  return losses;
}

at::Tensor margin_loss_gradient(const MarginLoss& loss, const at::Tensor& grad, double scale) {
  at::Tensor gradient = empty(loss.scores.sizes(), loss.scores.options());
  run(Mode::gradient, loss, gradient, grad, scale);
  return gradient;
}

}  // namespace torch_vk::kernels
