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

// Calls `launch`, whose dispatches then record nothing, but only start to build their kernels. So kernels that must
// each be waited for are still built side by side.
void rehearse(c10::function_ref<void()> launch);
bool is_rehearsing();

// An algorithm that only saves time.
enum class Shortcut : uint8_t { winograd };

// Calls `launch`. Returns false instead if the driver refuses one of its kernels, and at once from then on.
bool attempt(c10::Device device, Shortcut shortcut, c10::function_ref<void()> launch);

// Whether this thread must hear at once of a kernel that is refused. It must while it makes a check or times a
// candidate, and within `guarded` unless the kernel has a stand-in.
bool awaits_refusal(bool has_stand_in);

// The features that have failed a check in any process.
Features stored_faults(const runtime::Adapter& adapter);

}  // namespace torch_vk::kernels::tuning
