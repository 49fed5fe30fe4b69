// Autocast, with the rules that PyTorch keeps for CUDA.

// The header that holds those rules declares every operator.
#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "backend/device.h"
#include "backend/graph.h"

// A capture does without the cache of cast weights, which all threads share. A cast from before it would go stale in
// the graph, and one from within it has no values until a replay.
template <class Redispatch, Redispatch* F, class Result, class... Arguments>
struct at::autocast::WrapFunction_<at::autocast::CastPolicy::lower_precision_fp, torch_vk::kVk, Redispatch, F, Result,
                                   c10::guts::typelist::typelist<Arguments...>> {
  static Result call(Arguments... arguments) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::DispatchKey::AutocastPrivateUse1);
    const bool caches = is_autocast_cache_enabled();
    const auto restore = c10::make_scope_exit([&] { set_autocast_cache_enabled(caches); });
    if (torch_vk::is_current_stream_capturing(torch_vk::current_device())) set_autocast_cache_enabled(false);
    return (*F)(cached_cast(get_autocast_dtype(torch_vk::kVk), arguments, torch_vk::kVk)...);
  }
};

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
