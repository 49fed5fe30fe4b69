// Convolution. ATen checks the shapes, and brings one-dimensional and complex convolutions to these forms.
#include "kernels/convolution/convolution.h"

#include <ATen/native/ConvUtils.h>
#include <ATen/ops/convolution_compositeexplicitautograd_dispatch.h>
#include <ATen/ops/empty_like.h>
#include <c10/util/accumulate.h>

#include "backend/tensor.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using enum kernels::Dtypes;
using kernels::check_dtype;

// ATen picks a backend by the input alone, so a CPU input with a weight here would fail far from the cause.
Tensor checked_convolution(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias,
                           IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                           IntArrayRef output_padding, int64_t groups) {
  const auto check = [&](const char* name, const Tensor& other) {
    TORCH_CHECK(other.device() == input.device(),
                "convolution: Expected all tensors to be on the same device, but the input is on ", input.device(),
                " and the ", name, " is on ", other.device());
  };
  check("weight", weight);
  if (bias && bias->defined()) check("bias", *bias);
  return at::compositeexplicitautograd::convolution(input, weight, bias, stride, padding, dilation, transposed,
                                                    output_padding, groups);
}

void check_operands(const Tensor& input, const Tensor& weight, const char* other_name, const Tensor& other) {
  TORCH_CHECK(input.dim() == 4 || input.dim() == 5,
              "convolution: expected 1 to 3 spatial dimensions, but got an input of shape ", input.sizes());
  TORCH_CHECK(c10::multiply_integers(weight.sizes().slice(2)) > 0,
              "convolution: kernel size should be greater than zero, but got a weight of shape ", weight.sizes());
  check_dtype("convolution", input.scalar_type(), kIntegers | kFloats);
  TORCH_CHECK(weight.dtype() == input.dtype(), "convolution: Input type (", input.scalar_type(), ") and weight type (",
              weight.scalar_type(), ") should be the same");
  TORCH_CHECK(!other.defined() || other.dtype() == input.dtype(), "convolution: Input type (", input.scalar_type(),
              ") and ", other_name, " type (", other.scalar_type(), ") should be the same");
}

// Channels-last if either is, as on the CPU.
at::TensorOptions image_options(const Tensor& input, const Tensor& weight) {
  const at::MemoryFormat format = input.suggest_memory_format();
  return input.options().memory_format(format != at::MemoryFormat::Contiguous ? format
                                                                              : weight.suggest_memory_format());
}

Tensor convolution(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& optional_bias,
                   IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation, bool transposed,
                   IntArrayRef output_padding, int64_t groups) {
  const Tensor bias = optional_bias.value_or(Tensor());
  check_operands(input, weight, "bias", bias);
  for (size_t dim = 0; transposed && dim < stride.size(); ++dim) {
    TORCH_CHECK(output_padding[dim] < std::max(stride[dim], dilation[dim]),
                "convolution: output padding must be smaller than either stride or dilation, but got output padding ",
                output_padding, ", stride ", stride, " and dilation ", dilation);
  }
  const std::vector<int64_t> sizes =
      transposed ? at::native::conv_input_size(input.sizes(), weight.sizes(), padding, output_padding, stride, dilation,
                                               groups)
                 : at::native::conv_output_size(input.sizes(), weight.sizes(), padding, stride, dilation);
  TORCH_CHECK(std::all_of(sizes.begin() + 2, sizes.end(), [](int64_t size) { return size > 0; }),
              "convolution: Output size is too small: an input of shape ", input.sizes(), " gives ",
              IntArrayRef(sizes));
  Tensor output = empty(sizes, image_options(input, weight));
  const int feature_axis = static_cast<int>(input.dim() - 2);
  (transposed ? kernels::convolve_transposed : kernels::convolve)(
      output, input, weight, {stride, padding, dilation, groups},
      bias.defined() ? kernels::add_bias(kernels::EpilogueOperand(bias, feature_axis)) : kernels::Epilogue{});
  return output;
}

std::tuple<Tensor, Tensor, Tensor> convolution_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                                        IntArrayRef stride, IntArrayRef padding, IntArrayRef dilation,
                                                        bool transposed, IntArrayRef /*output_padding*/, int64_t groups,
                                                        std::array<bool, 3> wanted) {
  check_same_device("convolution_backward", {&grad, &input, &weight});
  check_operands(input, weight, "gradient", grad);
  const int64_t features = transposed ? weight.size(1) * groups : weight.size(0);
  TORCH_CHECK(grad.dim() == input.dim() && grad.size(0) == input.size(0) && grad.size(1) == features,
              "convolution_backward: a gradient of shape ", grad.sizes(), " does not fit an input of shape ",
              input.sizes(), " and a weight of shape ", weight.sizes());
  const kernels::ConvolutionOptions options{stride, padding, dilation, groups};
  const Tensor arranged = wanted[0] && wanted[1] ? kernels::arrange_image(grad, weight, options) : grad;

  Tensor grad_input, grad_weight, grad_bias;
  if (wanted[0]) {
    grad_input = empty(input.sizes(), image_options(input, weight));
    (transposed ? kernels::convolve : kernels::convolve_transposed)(grad_input, arranged, weight, options, {});
  }
  if (wanted[1]) {
    grad_weight = at::empty_like(weight);
    kernels::convolution_weight_gradient(grad_weight, transposed ? arranged : input, transposed ? input : arranged,
                                         options);
  }
  if (wanted[2]) grad_bias = grad.dim() == 4 ? grad.sum({0, 2, 3}) : grad.sum({0, 2, 3, 4});
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("convolution", checked_convolution);
  m.impl("convolution_overrideable", convolution);
  m.impl("convolution_backward_overrideable", convolution_backward);
}

}  // namespace torch_vk::ops
