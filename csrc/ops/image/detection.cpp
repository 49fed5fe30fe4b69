// torchvision's operators for detection. The dispatcher holds a kernel until its operator is defined, so torchvision
// may be imported before us, after us or never.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>

#include <span>

#include "backend/tensor.h"
#include "kernels/image/nms.h"
#include "kernels/image/roi_pool.h"
#include "kernels/index/index.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Regions;
using enum kernels::Dtypes;
using kernels::check_dtype;
using Pair = std::tuple<Tensor, Tensor>;

Tensor nms(const Tensor& boxes, const Tensor& scores, double threshold) {
  check_same_device("nms", {&boxes, &scores});
  check_dtype("nms", boxes.scalar_type(), kFloats);
  TORCH_CHECK(boxes.dim() == 2 && boxes.size(1) == 4 && scores.dim() == 1 && scores.size(0) == boxes.size(0),
              "nms: boxes should have shape [N, 4] and scores [N], but got ", boxes.sizes(), " and ", scores.sizes());
  const Tensor order = scores.argsort(/*stable=*/true, 0, /*descending=*/true);
  return order.masked_select(kernels::suppress_overlaps(boxes.index_select(0, order), threshold));
}

// Checks the arguments of an operator on regions, and makes its results.
class Pooling {
 public:
  // `data` is the images, or the gradient of the bins.
  Pooling(const char* name, const Tensor& data, c10::IntArrayRef image_sizes, int64_t rows, int64_t columns,
          const Regions& regions)
      : name_(name), options_(data.options()), image_sizes_(image_sizes), regions_(regions) {
    const Tensor& boxes = regions.boxes;
    check_same_device(name, {&data, &boxes});
    check_dtype(name, data.scalar_type(), kFloats);
    check_dtype(name, boxes.scalar_type(), kFloats);
    TORCH_CHECK(data.dim() == 4 && boxes.dim() == 2 && boxes.size(1) == 5, name,
                ": expected a 4-D tensor and rois of shape [K, 5], but got ", data.sizes(), " and ", boxes.sizes());
    TORCH_CHECK_INDEX(image_sizes[0] > 0 || boxes.size(0) == 0, name, ": there are rois, but the batch is empty");
    const int64_t share = regions.by_position ? rows * columns : 1;
    TORCH_CHECK(share > 0 && image_sizes[1] % share == 0, name,
                ": input channels must be a multiple of pooling height * pooling width, but got ", image_sizes[1],
                " for ", rows, " x ", columns);
    bin_sizes_ = {boxes.size(0), image_sizes[1] / share, rows, columns};
    regions_.boxes = boxes.contiguous();
  }

  const Regions& regions() const { return regions_; }
  Tensor bins() const { return empty(bin_sizes_, options_); }
  Tensor images() const { return empty(image_sizes_, options_); }

  Tensor checked(const char* operand, const Tensor& per_bin, c10::ScalarType dtype) const {
    check_operand(name_, operand, per_bin, bin_sizes_, dtype);
    return per_bin.contiguous();
  }
  Tensor gradient(const Tensor& grad) const { return checked("a gradient", grad, grad.scalar_type()); }

  // The channel of the images that each bin reads, where that goes by its position.
  Tensor channels() const {
    return at::arange(image_sizes_[1], options_.dtype(at::kInt)).repeat(bin_sizes_[0]).view(bin_sizes_);
  }

 private:
  const char* name_;
  at::TensorOptions options_;
  at::DimVector image_sizes_;
  at::DimVector bin_sizes_;
  Regions regions_;
};

Tensor roi_align(const Tensor& input, const Tensor& boxes, double scale, int64_t rows, int64_t columns, int64_t samples,
                 bool aligned) {
  const Pooling pooling("roi_align", input, input.sizes(), rows, columns, {boxes, scale, samples, aligned});
  Tensor bins = pooling.bins();
  kernels::roi_align(bins, input, pooling.regions());
  return bins;
}

Tensor roi_align_backward(const Tensor& grad, const Tensor& boxes, double scale, int64_t rows, int64_t columns,
                          int64_t batch, int64_t channels, int64_t height, int64_t width, int64_t samples,
                          bool aligned) {
  const Pooling pooling("roi_align", grad, {batch, channels, height, width}, rows, columns,
                        {boxes, scale, samples, aligned});
  Tensor grad_input = pooling.images();
  kernels::roi_align_backward(grad_input, pooling.gradient(grad), pooling.regions());
  return grad_input;
}

Regions by_position(const Tensor& boxes, double scale, int64_t samples = 0) {
  return {.boxes = boxes, .scale = scale, .samples = samples, .aligned = true, .by_position = true};
}

Pair ps_roi_align(const Tensor& input, const Tensor& boxes, double scale, int64_t rows, int64_t columns,
                  int64_t samples) {
  const Pooling pooling("ps_roi_align", input, input.sizes(), rows, columns, by_position(boxes, scale, samples));
  const Tensor bins = pooling.bins();
  kernels::roi_align(bins, input, pooling.regions());
  return {bins, pooling.channels()};
}

Tensor ps_roi_align_backward(const Tensor& grad, const Tensor& boxes, const Tensor& /*channel_mapping*/, double scale,
                             int64_t rows, int64_t columns, int64_t samples, int64_t batch, int64_t channels,
                             int64_t height, int64_t width) {
  const Pooling pooling("ps_roi_align", grad, {batch, channels, height, width}, rows, columns,
                        by_position(boxes, scale, samples));
  Tensor grad_input = pooling.images();
  kernels::roi_align_backward(grad_input, pooling.gradient(grad), pooling.regions());
  return grad_input;
}

Pair roi_pool(const Tensor& input, const Tensor& boxes, double scale, int64_t rows, int64_t columns) {
  const Pooling pooling("roi_pool", input, input.sizes(), rows, columns, {boxes, scale});
  const Tensor bins = pooling.bins();
  const Tensor places = empty(bins.sizes(), bins.options().dtype(at::kInt));
  kernels::roi_max_pool(bins, places, input.contiguous(), pooling.regions());
  return {bins, places};
}

Tensor roi_pool_backward(const Tensor& grad, const Tensor& boxes, const Tensor& argmax, double scale, int64_t rows,
                         int64_t columns, int64_t batch, int64_t channels, int64_t height, int64_t width) {
  const Pooling pooling("roi_pool", grad, {batch, channels, height, width}, rows, columns, {boxes, scale});
  const Tensor places = pooling.checked("argmax", argmax, at::kInt).to(at::kLong);
  const Tensor terms = pooling.gradient(grad).masked_fill(places.lt(0), 0);
  Tensor grad_input = pooling.images().zero_();
  if (grad_input.numel() == 0) return grad_input;
  const Tensor planes = at::arange(channels, places.options()).add(boxes.slice(1, 0, 1).to(at::kLong), channels);
  places.clamp_min_(0).add_(planes.unsqueeze(2).unsqueeze(3), height * width);
  kernels::scatter(kernels::Selection::slices("roi_pool", grad_input.view(-1), 0, places), terms,
                   kernels::Combine::sum);
  return grad_input;
}

Pair ps_roi_pool(const Tensor& input, const Tensor& boxes, double scale, int64_t rows, int64_t columns) {
  const Pooling pooling("ps_roi_pool", input, input.sizes(), rows, columns, by_position(boxes, scale));
  const Tensor bins = pooling.bins();
  kernels::roi_position_pool(bins, input.contiguous(), pooling.regions());
  return {bins, pooling.channels()};
}

Tensor ps_roi_pool_backward(const Tensor& grad, const Tensor& boxes, const Tensor& /*channel_mapping*/, double scale,
                            int64_t rows, int64_t columns, int64_t batch, int64_t channels, int64_t height,
                            int64_t width) {
  const Pooling pooling("ps_roi_pool", grad, {batch, channels, height, width}, rows, columns,
                        by_position(boxes, scale));
  Tensor grad_input = pooling.images();
  kernels::roi_position_pool_backward(grad_input, pooling.gradient(grad), pooling.regions());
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
  for (c10::IValue& result : std::span(*stack).last(op.schema().returns().size())) {
    if (result.toTensor().is_floating_point()) result = result.toTensor().to(dtype);
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(torchvision, PrivateUse1, m) {
  m.impl("nms", nms);
  m.impl("roi_align", roi_align);
  m.impl("_roi_align_backward", roi_align_backward);
  m.impl("ps_roi_align", ps_roi_align);
  m.impl("_ps_roi_align_backward", ps_roi_align_backward);
  m.impl("roi_pool", roi_pool);
  m.impl("_roi_pool_backward", roi_pool_backward);
  m.impl("ps_roi_pool", ps_roi_pool);
  m.impl("_ps_roi_pool_backward", ps_roi_pool_backward);
}

TORCH_LIBRARY_IMPL(torchvision, AutocastPrivateUse1, m) {
  for (const char* name : {"nms", "roi_align", "ps_roi_align", "roi_pool", "ps_roi_pool", "deform_conv2d"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<in_float32>());
  }
}

}  // namespace torch_vk::ops
