// Makes a driver's fault cost speed, and never a wrong value.
//
// Before a device's matrix units, dot products or float16 arithmetic are first used for something, the real kernels
// must give known answers with them. The verdict is kept on disk. A feature that fails is hidden, with one warning.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <c10/util/FunctionRef.h>

#include "kernels/tuning/features.h"
#include "runtime/instance.h"

namespace torch_vk::kernels::tuning {

// Each is made only when it is needed, so a program does not wait for kernels that it will not use.
enum class Check : uint8_t { conversion, dot_product, product, attention, attention_backward };

// Calls `launch` once the device's features have passed `check` for `dtype`. If the driver refuses a kernel, calls it
// again without that candidate, and at last without those features. So `launch` must read the capabilities and make its
// choice itself, and must be safe to repeat from its start until its last kernel is recorded.
void guarded(c10::Device device, Check check, c10::ScalarType dtype, c10::function_ref<void()> launch);

// Whether this thread is within `guarded`, or makes a check, and so must hear at once of a kernel that is refused.
bool awaits_refusal();

// The features that have failed a check in any process.
Features stored_faults(const runtime::Adapter& adapter);

}  // namespace torch_vk::kernels::tuning
