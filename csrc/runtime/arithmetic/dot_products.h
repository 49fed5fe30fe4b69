// Asks a driver about its instructions for short dot products.
#pragma once

#include "runtime/capabilities.h"
#include "runtime/vulkan.h"

namespace torch_vk::runtime {

// The features of an extension that is newer than the Vulkan headers which we build with.
struct MixedFloatDotFeatures {
  static constexpr const char* kExtension = "VK_VALVE_shader_mixed_float_dot_product";

  int32_t sType = 1000673000;  // NOLINT(readability-identifier-naming): named as in every Vulkan structure.
  void* pNext = nullptr;       // NOLINT(readability-identifier-naming)
  vk::Bool32 float16_into_float32 = vk::False;
  vk::Bool32 float16_into_float16 = vk::False;
  vk::Bool32 bfloat16 = vk::False;
  vk::Bool32 float8_into_float32 = vk::False;
};

// Fills in those that the hardware has, and the driver does not just emulate.
void query_dot_products(const vk::raii::PhysicalDevice& device, Capabilities& capabilities);

}  // namespace torch_vk::runtime
