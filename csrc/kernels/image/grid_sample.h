// Samples images or volumes at the points of a grid, and differentiates that.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/native/GridSamplerUtils.h>

namespace torch_vk::kernels {

struct GridSampling {
  at::native::detail::GridSamplerInterpolation interpolation;
  at::native::detail::GridSamplerPadding padding;
  bool align_corners = false;
  bool in_pixels = false;  // Whether the grid counts pixels, instead of running from -1 to 1.
};

// `output` is contiguous.
void grid_sample(const at::Tensor& output, const at::Tensor& input, const at::Tensor& grid, GridSampling sampling);

// `grad_input` may be undefined. `grad_grid` is contiguous.
void grid_sample_backward(const at::Tensor& grad_input, const at::Tensor& grad_grid, const at::Tensor& grad_output,
                          const at::Tensor& input, const at::Tensor& grid, GridSampling sampling);

}  // namespace torch_vk::kernels
