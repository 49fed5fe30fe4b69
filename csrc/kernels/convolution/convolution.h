// Convolution in two and three dimensions and its gradients, for any strides and real dtype.
#pragma once

#include "kernels/product/epilogue.h"

namespace torch_vk::kernels {

// One value for each spatial dimension.
struct ConvolutionOptions {
  c10::IntArrayRef stride, padding, dilation;
  int64_t groups;
};

// In all three, `wide` is the tensor that the filter slides over and `narrow` has one pixel for each position.
// A transposed convolution is the same three with the roles exchanged. An epilogue's operands broadcast to the
// first tensor, which is the output and may have a dtype of its own.
void convolve(const at::Tensor& narrow, const at::Tensor& wide, const at::Tensor& weight,
              const ConvolutionOptions& options, const Epilogue& epilogue);
void convolve_transposed(const at::Tensor& wide, const at::Tensor& narrow, const at::Tensor& weight,
                         const ConvolutionOptions& options, const Epilogue& epilogue);
void convolution_weight_gradient(const at::Tensor& weight, const at::Tensor& wide, const at::Tensor& narrow,
                                 const ConvolutionOptions& options);

// The image itself, or a copy with its channels innermost if the kernels read that faster. They call this
// themselves; a caller that passes one tensor to two of them saves a copy by calling it first.
at::Tensor arrange_image(const at::Tensor& image, const at::Tensor& weight, const ConvolutionOptions& options);

}  // namespace torch_vk::kernels
