// Assertions that do not wait for the device.
#include "kernels/launch/assertion.h"

#include <torch/library.h>

namespace torch_vk::ops {

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_assert_async", [](const at::Tensor& condition) {
    kernels::assert_async(condition, "Expected Tensor with single nonzero value, but got zero");
  });
  m.impl("_assert_async.msg", kernels::assert_async);
}

}  // namespace torch_vk::ops
