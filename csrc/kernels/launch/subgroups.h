// Chooses a kernel's subgroup size where the device has several. Wider subgroups issue fewer instructions, but on
// Intel's GPUs they leave each thread fewer registers.
#pragma once

#include <string_view>

#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

// For a kernel whose threads need about so many registers: the widest size up to 32 that has them, or the usual one.
uint32_t subgroup_size_within(const runtime::Capabilities& capabilities, int64_t registers);

// Leaves the size to the driver if the variant asks for none and its shader never mentions subgroups. Only the
// driver's compiler knows how many registers an arbitrary expression takes.
Variant unpin_if_indifferent(Variant variant, const runtime::Capabilities& capabilities, std::string_view file,
                             std::string_view declarations);

}  // namespace torch_vk::kernels
