// Asks a driver about its cooperative matrices.
#pragma once

#include "runtime/capabilities.h"
#include "runtime/vulkan.h"

#if defined(VK_KHR_cooperative_matrix) && defined(VK_KHR_shader_bfloat16)
#define TORCH_VK_HEADERS_HAVE_BFLOAT16
#endif

namespace torch_vk::runtime {

// Fills in the largest shape for each type.
void query_matrices(const vk::raii::PhysicalDevice& device, Capabilities& capabilities);

}  // namespace torch_vk::runtime
