// How Python marks an optimizer's step; see kernels/launch/step_guard.h.
#include "kernels/launch/step_guard.h"

#include "backend/bindings.h"
#include "backend/device.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk::ops {

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  define_binding(m, "begin_step", kernels::begin_step);
  define_binding(m, "end_step", [] { return int64_t{kernels::end_step()}; });
  define_binding(m, "last_applied_step", [](int64_t device) {
    return open_device(static_cast<c10::DeviceIndex>(device)).errors().last_applied_step();
  });
}

}  // namespace torch_vk::ops
