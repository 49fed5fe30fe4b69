#include "runtime/architecture.h"

#include "runtime/physical_device.h"

namespace torch_vk::runtime {
namespace {

constexpr uint32_t kAmd = 0x1002, kIntel = 0x8086;

// The fields are those of Capabilities.
struct Architecture {
  uint32_t subgroup_size;
  uint32_t thread_registers, subgroup_registers, unit_registers;
  uint32_t unit_shared_memory_bytes;
};

constexpr Architecture kGcn{64, 256, 256 * 64, 4 * 256 * 64, 64 << 10};
constexpr Architecture kRdna{32, 256, 256 * 64, 2 * 1024 * 32, 64 << 10};
// A hardware thread has 128 registers of 8 words, or on Xe2 of 16, which the lanes of a subgroup divide among them.
constexpr Architecture kXe{8, 128, 128 * 8, 112 * 128 * 8, 64 << 10};
constexpr Architecture kXe2{16, 128, 128 * 16, 64 * 128 * 16, 128 << 10};
// NVIDIA's, which also serves the GPUs that we know nothing about.
constexpr Architecture kUsual{32, 255, 255 * 32, 64 << 10, 96 << 10};

const Architecture& identify(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities) {
  switch (device.getProperties().vendorID) {
    case kAmd:
      return capabilities.min_subgroup_size == 32 ? kRdna : kGcn;
    case kIntel:
      return capabilities.min_subgroup_size == 16 ? kXe2 : kXe;
    default:
      return kUsual;
  }
}

uint32_t count_compute_units(const vk::raii::PhysicalDevice& device) {
  if (has_extension(device, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    return properties_of<vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV>(device).shaderSMCount;
  }
  if (has_extension(device, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
    return properties_of<vk::PhysicalDeviceShaderCoreProperties2AMD>(device).activeComputeUnitCount;
  }
  switch (device.getProperties().deviceType) {
    case vk::PhysicalDeviceType::eDiscreteGpu:
      return 32;
    case vk::PhysicalDeviceType::eCpu:
      return 4;
    default:
      return 8;
  }
}

}  // namespace

void describe_architecture(const vk::raii::PhysicalDevice& device, Capabilities& capabilities) {
  const Architecture& architecture = identify(device, capabilities);
  capabilities.subgroup_size =
      std::clamp(architecture.subgroup_size, capabilities.min_subgroup_size, capabilities.max_subgroup_size);
  capabilities.compute_units = count_compute_units(device);
  capabilities.thread_registers = architecture.thread_registers;
  capabilities.subgroup_registers = architecture.subgroup_registers;
  capabilities.unit_registers = architecture.unit_registers;
  capabilities.unit_shared_memory_bytes = architecture.unit_shared_memory_bytes;
}

}  // namespace torch_vk::runtime
