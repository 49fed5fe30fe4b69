#include "runtime/adapter/architecture.h"

#include "runtime/adapter/intel_cores.h"
#include "runtime/adapter/physical_device.h"
#include "runtime/environment.h"

namespace torch_vk::runtime {
namespace {

constexpr uint32_t kAmd = 0x1002, kApple = 0x106b, kIntel = 0x8086;

// The numbers are those of Capabilities. AMD's and Intel's follow Mesa's ac_gpu_info.c and intel_device_info.c.
struct Architecture {
  uint32_t subgroup_size;
  uint32_t thread_registers, subgroup_registers, unit_registers;
  uint32_t unit_shared_memory_bytes;
  bool matrices_pay;  // Whether the cooperative matrices that a driver offers are quicker than plain arithmetic.
};

// A compute unit has four SIMDs, or from RDNA on two. Before RDNA3 it has no matrix units, though AMD's own driver
// offers cooperative matrices.
constexpr Architecture kGcn{64, 256, 256 * 64, 4 * 256 * 64, 64 << 10, false};
constexpr Architecture kRdna{32, 256, 256 * 64, 2 * 1024 * 32, 64 << 10, false};
constexpr Architecture kRdna3{32, 256, 256 * 64, 2 * 1024 * 32, 64 << 10, true};
// Navi 31 and 32, Strix Halo, and RDNA4.
constexpr Architecture kLargeRdna3{32, 256, 256 * 64, 2 * 1536 * 32, 64 << 10, true};
// A hardware thread has 128 registers of 8 words, or from Xe2 on of 16, which the lanes of a subgroup divide among
// them. So the narrowest subgroups spill least. Before Xe2, matrices are emulated, as on Meteor Lake, or have been
// reported to be far slower than plain code, as on Arc A (llama.cpp#24404).
constexpr Architecture kXe{8, 128, 128 * 8, 112 * 128 * 8, 64 << 10, false};
constexpr Architecture kXe2{16, 128, 128 * 16, 64 * 128 * 16, 128 << 10, true};
// As the authors of Mesa's Asahi driver found them.
constexpr Architecture kAppleSilicon{32, 128, 128 * 32, 52 << 10, 64 << 10, true};
// NVIDIA's, which also serves the GPUs that we know nothing about.
constexpr Architecture kUsual{32, 255, 255 * 32, 64 << 10, 96 << 10, true};

// Vulkan does not name the generation, but RDNA3 was the first to multiply signed with unsigned bytes.
const Architecture& identify_amd(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities) {
  if (capabilities.min_subgroup_size != 32) return kGcn;
  if (!has_extension(device, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME) ||
      !properties_of<vk::PhysicalDeviceShaderIntegerDotProductPropertiesKHR>(device)
           .integerDotProduct4x8BitPackedMixedSignednessAccelerated) {
    return kRdna;
  }
  // One driver counts registers of 32 lanes and another of 64, so only the factor of three tells.
  const bool large = has_extension(device, VK_AMD_SHADER_CORE_PROPERTIES_EXTENSION_NAME) &&
                     properties_of<vk::PhysicalDeviceShaderCorePropertiesAMD>(device).vgprsPerSimd % 3 == 0;
  return large ? kLargeRdna3 : kRdna3;
}

const Architecture& identify(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities) {
  switch (device.getProperties().vendorID) {
    case kAmd:
      return identify_amd(device, capabilities);
    case kApple:
      return kAppleSilicon;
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
  const auto properties = device.getProperties();
  const bool discrete = properties.deviceType == vk::PhysicalDeviceType::eDiscreteGpu;
  if (properties.vendorID == kIntel) return count_intel_cores(properties.deviceID, discrete);
  if (properties.deviceType == vk::PhysicalDeviceType::eCpu) return 4;
  return discrete ? 32 : 8;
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

bool wants_matrices(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities) {
  return identify(device, capabilities).matrices_pay || environment_flag("TORCH_VK_FORCE_MATRICES");
}

}  // namespace torch_vk::runtime
