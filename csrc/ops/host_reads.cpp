// Operators that ATen offers to every device, but whose code follows a tensor's pointer on the host without asking
// where it is. tests/backend/test_host_reads.py looks for more of them.
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/convolution_backward_native.h>
#include <torch/library.h>

#include "backend/fallback.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IntArrayRef;

// These are CPU kernels, so they count as operators that have no kernel here.
constexpr std::array kComputedOnHost{"_grid_sampler_2d_cpu_fallback",
                                     "_grid_sampler_2d_cpu_fallback_backward",
                                     "_nnpack_spatial_convolution",
                                     "_rowwise_prune",
                                     "_saturate_weight_to_fp16",
                                     "_sobol_engine_draw",
                                     "_sobol_engine_ff_",
                                     "_sobol_engine_initialize_state_",
                                     "_sobol_engine_scramble_",
                                     "_wrapped_linear_prepack",
                                     "_wrapped_quantized_linear_prepacked",
                                     "choose_qparams_optimized",
                                     "fbgemm_linear_fp16_weight",
                                     "fbgemm_linear_fp16_weight.out",
                                     "fbgemm_linear_fp16_weight_fp32_activation",
                                     "fbgemm_linear_fp16_weight_fp32_activation.out",
                                     "fbgemm_linear_int8_weight",
                                     "fbgemm_linear_int8_weight_fp32_activation",
                                     "fbgemm_linear_quantize_weight",
                                     "fbgemm_pack_gemm_matrix_fp16",
                                     "fbgemm_pack_quantized_matrix",
                                     "fbgemm_pack_quantized_matrix.KN",
                                     "mkldnn_convolution",
                                     "quantized_gru_cell",
                                     "quantized_lstm_cell",
                                     "quantized_rnn_relu_cell",
                                     "quantized_rnn_tanh_cell"};

// These are composed of other operators, and read only their second argument, which holds sizes.
constexpr std::array kSizesComeSecond{"_reshape_from_tensor", "rnn_relu.data", "rnn_tanh.data"};

void compose_with_sizes_on_host(const c10::OperatorHandle& op, c10::Stack* stack) {
  c10::IValue& sizes = torch::jit::peek(*stack, 1, op.schema().arguments().size());
  if (sizes.toTensor().is_privateuseone()) sizes = sizes.toTensor().cpu();
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

// ATen chooses the kernel by the input's device alone.
std::tuple<Tensor, Tensor, Tensor> convolution_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                                                        at::OptionalIntArrayRef bias_sizes, IntArrayRef stride,
                                                        IntArrayRef padding, IntArrayRef dilation, bool transposed,
                                                        IntArrayRef output_padding, int64_t groups,
                                                        std::array<bool, 3> wanted) {
  check_same_device("convolution_backward", {&grad, &input, &weight});
  return at::native::convolution_backward(grad, input, weight, bias_sizes, stride, padding, dilation, transposed,
                                          output_padding, groups, wanted);
}

void register_compositions(torch::Library& m) {
  for (const char* name : kSizesComeSecond)
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<compose_with_sizes_on_host>());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  for (const char* name : kComputedOnHost) m.impl(name, fallback_kernel());
  register_compositions(m);
  m.impl("convolution_backward", convolution_backward);
}

// Above autograd too, which then records the steps of the composition.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { register_compositions(m); }

}  // namespace torch_vk::ops
