// Asks a driver about one of its devices.
#pragma once

#include <algorithm>
#include <string_view>

#include "runtime/vulkan.h"

namespace torch_vk::runtime {

template <class Features>
Features features_of(const vk::raii::PhysicalDevice& device) {
  auto features = device.getFeatures2<vk::PhysicalDeviceFeatures2, Features>().template get<Features>();
  features.pNext = nullptr;
  return features;
}

template <class Properties>
Properties properties_of(const vk::raii::PhysicalDevice& device) {
  return device.getProperties2<vk::PhysicalDeviceProperties2, Properties>().template get<Properties>();
}

inline bool has_extension(const vk::raii::PhysicalDevice& device, std::string_view name) {
  return std::ranges::any_of(device.enumerateDeviceExtensionProperties(),
                             [&](const auto& extension) { return name == extension.extensionName.data(); });
}

}  // namespace torch_vk::runtime
