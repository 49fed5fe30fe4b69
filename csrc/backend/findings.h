// What earlier processes have found out about a device: its speed, and its driver's faults.
#pragma once

#include "runtime/instance.h"

namespace torch_vk {

// Revises the capabilities with which a device opens. Only the kernels can know, so they replace this when they load.
inline void (*apply_findings)(const runtime::Adapter&, runtime::Capabilities&) = [](const auto&, auto&) {};

}  // namespace torch_vk
