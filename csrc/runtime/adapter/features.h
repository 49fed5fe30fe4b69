// Translates between a driver's features and our capabilities.
#pragma once

#include <string>
#include <vector>

#include "runtime/adapter/physical_device.h"
#include "runtime/capabilities.h"

namespace torch_vk::runtime {

// The required features that the device lacks, by their Vulkan names.
std::vector<std::string> missing_features(const vk::raii::PhysicalDevice& device);

// Leaves out whatever TORCH_VK_DISABLE names.
Capabilities query_capabilities(const vk::raii::PhysicalDevice& device);

// Enables the required features and those behind `capabilities`, and no others, so that the
// validation layer notices a kernel that uses a hidden one.
vk::raii::Device create_device(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities,
                               const std::vector<vk::DeviceQueueCreateInfo>& queues);

}  // namespace torch_vk::runtime
