// Autocast, with the rules that PyTorch keeps for CUDA.

// The header that holds those rules declares every operator.
#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/autocast_mode.h>

namespace torch_vk {
namespace {

using namespace at;  // The rules spell their types without it.

at::Tensor refuse_binary_cross_entropy(const Tensor& /*input*/, const Tensor& /*target*/,
                                       const std::optional<Tensor>& /*weight*/, int64_t /*reduction*/) {
  TORCH_CHECK(false, "binary_cross_entropy and BCELoss are unsafe to autocast: their gradients can overflow float16. ",
              "Leave out the sigmoid, and use binary_cross_entropy_with_logits or BCEWithLogitsLoss.");
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, m) { m.fallback(torch::CppFunction::makeFallthrough()); }

TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
#define LOWER_PRECISION(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, lower_precision_fp)
#define FLOAT32(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32)
#define FLOAT32_RESULT(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, fp32_set_opt_dtype)
#define WIDEST(...) KERNEL_PRIVATEUSEONE(__VA_ARGS__, promote)
  AT_FORALL_LOWER_PRECISION_FP(LOWER_PRECISION)
  AT_FORALL_FP32(FLOAT32)
  AT_FORALL_FP32_SET_OPT_DTYPE(FLOAT32_RESULT)
  AT_FORALL_DIFFERENT_REDISPATCH_SIGNATURE(KERNEL_DIFFERENT_REDISPATCH_SIGNATURE_PRIVATEUSEONE)
  AT_FORALL_PROMOTE(WIDEST)
  m.impl("binary_cross_entropy", refuse_binary_cross_entropy);
}

}  // namespace torch_vk
