// torchvision's operators for detection. The dispatcher holds a kernel until its operator is defined, so torchvision
// may be imported before us, after us or never.
#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

#include "backend/tensor.h"
#include "kernels/dtypes.h"
#include "kernels/nms.h"
#include "kernels/roi_align.h"
#include "ops/shapes.h"
#include "ops/structured.h"

namespace torch_vk {
namespace {

using at::Tensor;

Tensor nms(const Tensor& boxes, const Tensor& scores, double threshold) {
  check_same_device("nms", {&boxes, &scores});
  check_dtype("nms", boxes.scalar_type(), kFloats);
  TORCH_CHECK(boxes.dim() == 2 && boxes.size(1) == 4 && scores.dim() == 1 && scores.size(0) == boxes.size(0),
              "nms: boxes should have shape [N, 4] and scores [N], but got ", boxes.sizes(), " and ", scores.sizes());
  const Tensor order = scores.argsort(/*stable=*/true, 0, /*descending=*/true);
  return order.masked_select(kernels::suppress_overlaps(boxes.index_select(0, order), threshold));
}

kernels::Regions regions_of(const Tensor& data, const Tensor& boxes, double scale, int64_t samples, bool aligned) {
  check_same_device("roi_align", {&data, &boxes});
  check_dtype("roi_align", data.scalar_type(), kFloats);
  check_dtype("roi_align", boxes.scalar_type(), kFloats);
  TORCH_CHECK(data.dim() == 4 && boxes.dim() == 2 && boxes.size(1) == 5,
              "roi_align: expected a 4-D tensor and rois of shape [K, 5], but got ", data.sizes(), " and ",
              boxes.sizes());
  return {boxes.contiguous(), scale, samples, aligned};
}

Tensor roi_align(const Tensor& input, const Tensor& boxes, double scale, int64_t height, int64_t width, int64_t samples,
                 bool aligned) {
  const kernels::Regions regions = regions_of(input, boxes, scale, samples, aligned);
  TORCH_CHECK_INDEX(input.size(0) > 0 || boxes.size(0) == 0, "roi_align: there are rois, but the batch is empty");
  Tensor bins = empty({boxes.size(0), input.size(1), height, width}, input.options());
  kernels::roi_align(bins, input, regions);
  return bins;
}

Tensor roi_align_backward(const Tensor& grad, const Tensor& boxes, double scale, int64_t bin_rows, int64_t bin_columns,
                          int64_t batch, int64_t channels, int64_t height, int64_t width, int64_t samples,
                          bool aligned) {
  const kernels::Regions regions = regions_of(grad, boxes, scale, samples, aligned);
  check_operand("roi_align", "a gradient", grad, {boxes.size(0), channels, bin_rows, bin_columns}, grad.scalar_type());
  Tensor grad_input = empty({batch, channels, height, width}, grad.options());
  kernels::roi_align_backward(grad_input, grad.contiguous(), regions);
  return grad_input;
}

// torchvision's rule for CUDA: compute in float32, and return the input's dtype.
void in_float32(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::DispatchKey::AutocastPrivateUse1);
  const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
  const c10::ScalarType dtype = arguments[0].toTensor().scalar_type();
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor() && c10::isReducedFloatingType(argument.toTensor().scalar_type())) {
      argument = argument.toTensor().to(at::kFloat);
    }
  }
  op.callBoxed(stack);
  if (const Tensor result = stack->back().toTensor(); result.is_floating_point()) stack->back() = result.to(dtype);
}

}  // namespace

TORCH_LIBRARY_IMPL(torchvision, PrivateUse1, m) {
  m.impl("nms", nms);
  m.impl("roi_align", roi_align);
  m.impl("_roi_align_backward", roi_align_backward);
}

TORCH_LIBRARY_IMPL(torchvision, AutocastPrivateUse1, m) {
  for (const char* name : {"nms", "roi_align"}) m.impl(name, torch::CppFunction::makeFromBoxedFunction<in_float32>());
}

}  // namespace torch_vk
