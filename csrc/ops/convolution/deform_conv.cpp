// torchvision's deformable convolution (Dai et al., 2017): grid sampling makes the patches, and a product does the
// rest.
#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include "backend/tensor.h"
#include "kernels/image/grid_sample.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::check_dtype;

constexpr const char* kName = "deform_conv2d";
constexpr kernels::GridSampling kSampling{.interpolation = at::native::detail::GridSamplerInterpolation::Bilinear,
                                          .padding = at::native::detail::GridSamplerPadding::Zeros,
                                          .in_pixels = true};

struct Axis {
  int64_t stride;
  int64_t padding;
  int64_t dilation;

  int64_t outputs(int64_t inputs, int64_t taps) const {
    TORCH_CHECK(stride > 0 && padding >= 0 && dilation > 0 && taps > 0, kName,
                ": the stride, dilation and kernel size must be positive, and the padding not negative");
    const int64_t room = inputs + 2 * padding - dilation * (taps - 1) - 1;
    TORCH_CHECK(room >= 0, kName, ": the dilated kernel is larger than the padded input");
    return room / stride + 1;
  }

  // [taps, outputs]: where each would read without its offset.
  Tensor positions(int64_t taps, int64_t outputs, const at::TensorOptions& options) const {
    return at::arange(-padding, taps * dilation - padding, dilation, options)
        .unsqueeze(1)
        .add(at::arange(outputs, options), stride);
  }
};

// Channels that share their offsets count as an image of their own. Positions need at least float32.
struct Deformation {
  Deformation(const Tensor& input, const Tensor& weight, const Tensor& offset, const Tensor& mask, const Tensor& bias,
              Axis y, Axis x, int64_t groups, int64_t offset_groups, bool use_mask) {
    check_same_device(kName, {&input, &weight, &offset, &mask, &bias});
    check_dtype(kName, input.scalar_type(), kFloats);
    TORCH_CHECK(input.dim() == 4 && weight.dim() == 4 && groups > 0 && offset_groups > 0 &&
                    input.size(1) % offset_groups == 0 && input.size(1) == weight.size(1) * groups &&
                    weight.size(0) % groups == 0,
                kName, ": an input of shape ", input.sizes(), " and a weight of shape ", weight.sizes(),
                " do not make ", groups, " groups and ", offset_groups, " offset groups");
    const c10::ScalarType dtype = input.scalar_type(), wide = at::toOpMathType(dtype);
    const int64_t batch = input.size(0), height = weight.size(2), width = weight.size(3), taps = height * width;
    const int64_t rows = y.outputs(input.size(2), height), columns = x.outputs(input.size(3), width);
    check_operand(kName, "a weight", weight, weight.sizes(), dtype);
    check_operand(kName, "a bias", bias, {weight.size(0)}, dtype);
    check_operand(kName, "an offset", offset, {batch, offset_groups * taps * 2, rows, columns}, dtype);
    output_sizes = {batch, weight.size(0), rows, columns};

    images = input.to(wide).unflatten(1, {offset_groups, input.size(1) / offset_groups}).flatten(0, 1);
    filters = weight.reshape({groups, weight.size(0) / groups, weight.size(1) * taps});
    const Tensor shifts = offset.reshape({images.size(0), height, width, 2, rows, columns});
    const Tensor across = x.positions(width, columns, images.options()).view({width, 1, columns});
    const Tensor down = y.positions(height, rows, images.options()).view({height, 1, rows, 1});
    grid = at::stack({shifts.select(3, 1).add(across), shifts.select(3, 0).add(down)}, -1)
               .reshape({images.size(0), taps, rows * columns, 2});
    samples = empty({images.size(0), images.size(1), taps, rows * columns}, images.options());
    kernels::grid_sample(samples, images, grid, kSampling);
    if (!use_mask) return;
    check_operand(kName, "a mask", mask, {batch, offset_groups * taps, rows, columns}, dtype);
    gains = mask.reshape({images.size(0), 1, taps, rows * columns});
  }

  Tensor masked(const Tensor& like_samples) const { return gains.defined() ? like_samples.mul(gains) : like_samples; }

  // [batch, groups, a filter's length, outputs]
  Tensor patches() const {
    return masked(samples).to(filters.dtype()).view({output_sizes[0], filters.size(0), filters.size(2), grid.size(2)});
  }

  Tensor images;
  Tensor filters;
  Tensor grid;
  Tensor samples;
  Tensor gains;
  at::DimVector output_sizes;
};

Tensor forward(const Tensor& input, const Tensor& weight, const Tensor& offset, const Tensor& mask, const Tensor& bias,
               int64_t stride_y, int64_t stride_x, int64_t padding_y, int64_t padding_x, int64_t dilation_y,
               int64_t dilation_x, int64_t groups, int64_t offset_groups, bool use_mask) {
  const Deformation layer(input, weight, offset, mask, bias, {stride_y, padding_y, dilation_y},
                          {stride_x, padding_x, dilation_x}, groups, offset_groups, use_mask);
  return layer.filters.matmul(layer.patches()).reshape(layer.output_sizes).add_(bias.unsqueeze(1).unsqueeze(2));
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> backward(const Tensor& grad, const Tensor& input,
                                                            const Tensor& weight, const Tensor& offset,
                                                            const Tensor& mask, const Tensor& bias, int64_t stride_y,
                                                            int64_t stride_x, int64_t padding_y, int64_t padding_x,
                                                            int64_t dilation_y, int64_t dilation_x, int64_t groups,
                                                            int64_t offset_groups, bool use_mask) {
  const Deformation layer(input, weight, offset, mask, bias, {stride_y, padding_y, dilation_y},
                          {stride_x, padding_x, dilation_x}, groups, offset_groups, use_mask);
  const c10::ScalarType dtype = input.scalar_type();
  check_operand(kName, "a gradient", grad, layer.output_sizes, dtype);
  const Tensor upstream = grad.flatten(2).unflatten(1, {groups, layer.filters.size(1)});
  const Tensor grad_patches =
      layer.filters.mT().matmul(upstream).reshape(layer.samples.sizes()).to(layer.samples.dtype());
  const Tensor grad_images = empty(layer.images.sizes(), layer.images.options());
  const Tensor grad_grid = empty(layer.grid.sizes(), layer.grid.options());
  kernels::grid_sample_backward(grad_images, grad_grid, layer.masked(grad_patches), layer.images, layer.grid,
                                kSampling);
  return {grad_images.view(input.sizes()).to(dtype),
          upstream.matmul(layer.patches().mT()).sum(0).reshape(weight.sizes()),
          grad_grid.flip(-1).mT().reshape(offset.sizes()).to(dtype),
          use_mask ? grad_patches.mul(layer.samples).sum(1).reshape(mask.sizes()).to(dtype) : at::zeros_like(mask),
          grad.sum({0, 2, 3})};
}

}  // namespace

TORCH_LIBRARY_IMPL(torchvision, PrivateUse1, m) {
  m.impl("deform_conv2d", forward);
  m.impl("_deform_conv2d_backward", backward);
}

}  // namespace torch_vk::ops
