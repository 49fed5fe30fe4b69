// What Vulkan does not tell about a GPU's cores, by the family that it belongs to.
#pragma once

#include "runtime/capabilities.h"
#include "runtime/vulkan.h"

namespace torch_vk::runtime {

// Fills in the count of compute units, their registers and shared memory, and the usual subgroup size.
void describe_architecture(const vk::raii::PhysicalDevice& device, Capabilities& capabilities);

// False where the cooperative matrices that a driver may offer are known to be slow, unless the user asks for them.
bool wants_matrices(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities);

}  // namespace torch_vk::runtime
