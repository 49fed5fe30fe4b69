// The two operators behind GradScaler. Neither waits for the device.
#include <torch/library.h>

#include "kernels/elementwise/foreach.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::Elementwise;

void check_number(const char* name, const Tensor& tensor, c10::ScalarType dtype) {
  TORCH_CHECK(tensor.is_privateuseone() && tensor.numel() == 1 && tensor.scalar_type() == dtype, "GradScaler: ", name,
              " must be one number of dtype ", dtype, " on \"vk\", but has dtype ", tensor.dtype(), " and shape ",
              tensor.sizes(), " on ", tensor.device());
}

void check_and_unscale(at::TensorList gradients, Tensor& found_inf, const Tensor& inverse_scale) {
  check_number("found_inf", found_inf, at::kFloat);
  check_number("inv_scale", inverse_scale, at::kFloat);
  for (const Tensor& gradient : gradients) {
    check_dtype("_amp_foreach_non_finite_check_and_unscale_", gradient.scalar_type(), kFloats);
  }
  for (const auto* first = gradients.begin(); first != gradients.end();) {
    const auto* end =
        std::find_if(first, gradients.end(), [&](const Tensor& t) { return t.dtype() != first->dtype(); });
    kernels::unscale({first, end}, found_inf, inverse_scale);
    first = end;
  }
}

Tensor& update_scale(Tensor& scale, Tensor& streak, const Tensor& found_inf, double growth, double backoff,
                     int64_t interval) {
  static const Elementwise kernel("_amp_update_scale_", R"(
      const bool grows = found_inf == 0 && T(streak + 1) == interval;
      next_scale = found_inf != 0 ? scale * backoff : grows && !isinf(scale * growth) ? scale * growth : scale;
      next_streak = found_inf != 0 || grows ? 0 : streak + 1;)",
                                  {.inputs = {"scale", "streak", "found_inf"},
                                   .scalars = {"growth", "backoff", "interval"},
                                   .outputs = {"next_scale", "next_streak"},
                                   .keep_dtypes = true});
  check_number("the scale", scale, at::kFloat);
  check_number("growth_tracker", streak, at::kInt);
  check_number("found_inf", found_inf, at::kFloat);
  const Tensor scale_number = scale.squeeze(), streak_number = streak.squeeze();
  at::TensorIterator iter = at::TensorIteratorConfig()
                                .check_all_same_dtype(false)
                                .add_output(scale_number)
                                .add_output(streak_number)
                                .add_const_input(scale_number)
                                .add_const_input(streak_number)
                                .add_owned_const_input(found_inf.squeeze())
                                .build();
  kernel(iter, growth, backoff, interval);
  return scale;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_amp_foreach_non_finite_check_and_unscale_", check_and_unscale);
  m.impl("_amp_update_scale_", update_scale);
}

}  // namespace torch_vk::ops
