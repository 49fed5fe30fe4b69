#include "runtime/arithmetic/dot_products.h"

#include "runtime/adapter/physical_device.h"
#include "runtime/arithmetic/matrices.h"
#include "runtime/compiler/compiler.h"

namespace torch_vk::runtime {

void query_dot_products(const vk::raii::PhysicalDevice& device, Capabilities& capabilities) {
  if (has_extension(device, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    capabilities.int8_dot =
        features_of<vk::PhysicalDeviceShaderIntegerDotProductFeaturesKHR>(device).shaderIntegerDotProduct &&
        properties_of<vk::PhysicalDeviceShaderIntegerDotProductPropertiesKHR>(device)
            .integerDotProduct4x8BitPackedSignedAccelerated;
  }
  if (!has_extension(device, MixedFloatDotFeatures::kExtension)) return;
  MixedFloatDotFeatures mixed;
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, .pNext = &mixed};
  device.getDispatcher()->vkGetPhysicalDeviceFeatures2(*device, &features);
  capabilities.float16_dot = mixed.float16_into_float32 != 0;
#ifdef TORCH_VK_HEADERS_HAVE_BFLOAT16
  capabilities.bfloat16_dot =
      mixed.bfloat16 && compiler_has_bfloat16() && has_extension(device, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME);
#endif
}

}  // namespace torch_vk::runtime
