#include "runtime/adapter/features.h"

#include <algorithm>
#include <map>

#include "runtime/adapter/architecture.h"
#include "runtime/arithmetic/dot_products.h"
#include "runtime/arithmetic/matrices.h"
#include "runtime/buffer.h"
#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/quirks/quirks.h"

namespace torch_vk::runtime {
namespace {

// A pipeline is pinned to a subgroup size, unless the device has only one.
void query_subgroups(const vk::raii::PhysicalDevice& device, Capabilities& capabilities) {
  using Operation = vk::SubgroupFeatureFlagBits;
  const auto needed = Operation::eBasic | Operation::eVote | Operation::eArithmetic | Operation::eBallot |
                      Operation::eShuffle | Operation::eShuffleRelative;
  const auto subgroups = properties_of<vk::PhysicalDeviceVulkan11Properties>(device);
  if ((subgroups.subgroupSupportedOperations & needed) != needed) return;
  if (!features_of<vk::PhysicalDeviceVulkan12Features>(device).shaderSubgroupExtendedTypes) return;
  if (!has_extension(device, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) return;
  const auto control = features_of<vk::PhysicalDeviceSubgroupSizeControlFeaturesEXT>(device);
  const auto sizes = properties_of<vk::PhysicalDeviceSubgroupSizeControlPropertiesEXT>(device);
  if (!control.computeFullSubgroups) return;
  capabilities.pins_subgroups =
      control.subgroupSizeControl && (sizes.requiredSubgroupSizeStages & vk::ShaderStageFlagBits::eCompute);
  if (!capabilities.pins_subgroups && sizes.minSubgroupSize != sizes.maxSubgroupSize) return;
  capabilities.min_subgroup_size = sizes.minSubgroupSize;
  capabilities.max_subgroup_size = sizes.maxSubgroupSize;
}

// Whether all of the device's own memory is also cached host memory.
bool has_unified_memory(const vk::raii::PhysicalDevice& device) {
  using Flag = vk::MemoryPropertyFlagBits;
  if (device.getProperties().deviceType == vk::PhysicalDeviceType::eDiscreteGpu) return false;
  const auto unified = Flag::eDeviceLocal | Flag::eHostVisible | Flag::eHostCoherent | Flag::eHostCached;
  const auto memory = device.getMemoryProperties();
  return std::any_of(memory.memoryTypes.begin(), memory.memoryTypes.begin() + memory.memoryTypeCount,
                     [&](const vk::MemoryType& type) { return (type.propertyFlags & unified) == unified; });
}

bool shares_between_processes(const vk::raii::PhysicalDevice& device) {
  if (!has_extension(device, VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME)) return false;
  const auto needed = vk::ExternalMemoryFeatureFlagBits::eExportable | vk::ExternalMemoryFeatureFlagBits::eImportable;
  const auto offered = device.getExternalBufferProperties({.usage = kBufferUsage, .handleType = kSharedHandleType});
  return (offered.externalMemoryProperties.externalMemoryFeatures & needed) == needed;
}

// The limit on a buffer is firm, while an allocation past its limit only may fail. NVIDIA's driver names 4 GiB for
// the second, and gives far more: https://github.com/ggml-org/llama.cpp/pull/16354
size_t largest_allocation(const vk::raii::PhysicalDevice& device) {
  const size_t memory = properties_of<vk::PhysicalDeviceVulkan11Properties>(device).maxMemoryAllocationSize;
  if (!has_extension(device, VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) return memory;
  const size_t buffer = properties_of<vk::PhysicalDeviceMaintenance4PropertiesKHR>(device).maxBufferSize;
  const bool software = device.getProperties().deviceType == vk::PhysicalDeviceType::eCpu;
  return std::min(buffer, software ? memory : size_t{1} << 48);  // Some name no limit at all.
}

// About a second at most on the weakest GPU of its kind, at a quarter of its peak. Windows resets a GPU after two.
size_t max_submitted_work(const vk::raii::PhysicalDevice& device, uint32_t compute_units) {
  const bool discrete = device.getProperties().deviceType == vk::PhysicalDeviceType::eDiscreteGpu;
  return compute_units * (discrete ? size_t{1} << 30 : size_t{128} << 20);
}

// A device may tie the widths' rounding modes together. Declaring the same mode for all of them is then legal.
void query_float16(const vk::PhysicalDeviceVulkan12Features& features,
                   const vk::PhysicalDeviceVulkan12Properties& floats, Capabilities& capabilities) {
  using Independence = vk::ShaderFloatControlsIndependence;
  capabilities.rounds_with_float32 = floats.roundingModeIndependence == Independence::eNone;
  capabilities.rounds_with_float64 = floats.roundingModeIndependence != Independence::eAll && capabilities.float64;
  capabilities.float16 = features.shaderFloat16 && floats.shaderSignedZeroInfNanPreserveFloat16 &&
                         floats.shaderRoundingModeRTEFloat16 &&
                         (floats.shaderRoundingModeRTEFloat32 || !capabilities.rounds_with_float32) &&
                         (floats.shaderRoundingModeRTEFloat64 || !capabilities.rounds_with_float64);
}

// A device may tie the widths' treatment of denormal numbers together. Such widths keep them all, or none does.
void query_denormals(const vk::PhysicalDeviceVulkan12Properties& floats, Capabilities& capabilities) {
  using Independence = vk::ShaderFloatControlsIndependence;
  bool float16 = floats.shaderDenormPreserveFloat16 != 0;
  bool float32 = floats.shaderDenormPreserveFloat32 != 0;
  bool float64 = floats.shaderDenormPreserveFloat64 || !capabilities.float64;
  if (floats.denormBehaviorIndependence != Independence::eAll) float16 = float64 = float16 && float64;
  if (floats.denormBehaviorIndependence == Independence::eNone) float16 = float32 = float64 = float16 && float32;
  capabilities.keeps_float16_denormals = float16;
  capabilities.keeps_float32_denormals = float32;
  capabilities.keeps_float64_denormals = float64 && capabilities.float64;
}

void hide_denormals(Capabilities& capabilities) {
  capabilities.keeps_float16_denormals = false;
  capabilities.keeps_float32_denormals = capabilities.keeps_float64_denormals = false;
}

void hide_matrices(Capabilities& capabilities) {
  capabilities.float16_matrix = capabilities.bfloat16_matrix = capabilities.int8_matrix = {};
}

void hide_disabled(Capabilities& capabilities) {
  using Hide = void (*)(Capabilities&);
  static const std::map<std::string, Hide> switches = {
      {"bfloat16", [](Capabilities& c) { c.bfloat16_matrix = {}, c.bfloat16_dot = false; }},
      {"cooperative_matrix", hide_matrices},
      {"denormals", hide_denormals},
      {"dot_products", [](Capabilities& c) { c.float16_dot = c.bfloat16_dot = c.int8_dot = false; }},
      {"float16", [](Capabilities& c) { c.float16 = false; }},
      {"float64", [](Capabilities& c) { c.float64 = false; }},
      {"float_atomics", [](Capabilities& c) { c.float_atomics = c.float64_atomics = false; }},
      {"int64_atomics", [](Capabilities& c) { c.int64_atomics = false; }},
      {"long_submissions", [](Capabilities& c) { c.max_submitted_work = size_t{128} << 20; }},
      {"sharing", [](Capabilities& c) { c.shared_between_processes = false; }},
      {"short_unrolling", [](Capabilities& c) { c.short_unrolling = false; }},
      {"sparse_binding", [](Capabilities& c) { c.sparse_binding = false; }},
      {"subgroups", [](Capabilities& c) { c.subgroup_size = c.min_subgroup_size = c.max_subgroup_size = 0; }},
      {"unified_memory", [](Capabilities& c) { c.unified_memory = false; }},
      {"large_limits",
       [](Capabilities& c) {
         c.max_threads = 128;
         c.shared_memory_bytes = 16384;
         c.push_constant_bytes = 128;
         c.max_groups = {65535, 65535, 65535};
         c.largest_allocation = c.largest_memory_block = size_t{1} << 30;
       }},
  };
  for (const std::string& name : environment_list("TORCH_VK_DISABLE")) {
    bool known = false;
    std::string choices = "all";
    for (const auto& [choice, hide] : switches) {
      choices += ", " + choice;
      // `all` asks for the least capable device, and long unrolling only makes a software driver slow to compile.
      if (name != choice && (name != "all" || choice == "short_unrolling")) continue;
      hide(capabilities);
      known = true;
    }
    if (!known) throw Error(("TORCH_VK_DISABLE names \"" + name).append("\", which is not one of: ").append(choices));
  }
}

}  // namespace

std::vector<std::string> missing_features(const vk::raii::PhysicalDevice& device) {
  if (device.getProperties().apiVersion < VK_API_VERSION_1_2) return {"Vulkan 1.2"};
  const auto vulkan11 = features_of<vk::PhysicalDeviceVulkan11Features>(device);
  const auto vulkan12 = features_of<vk::PhysicalDeviceVulkan12Features>(device);
  std::vector<std::string> missing;
  if (!device.getFeatures().shaderInt64) missing.emplace_back("shaderInt64");
  if (!vulkan11.storageBuffer16BitAccess) missing.emplace_back("storageBuffer16BitAccess");
  if (!vulkan12.storageBuffer8BitAccess) missing.emplace_back("storageBuffer8BitAccess");
  if (!vulkan12.bufferDeviceAddress) missing.emplace_back("bufferDeviceAddress");
  if (!vulkan12.timelineSemaphore) missing.emplace_back("timelineSemaphore");
  return missing;
}

Capabilities query_capabilities(const vk::raii::PhysicalDevice& device) {
  const auto limits = device.getProperties().limits;
  const auto features = features_of<vk::PhysicalDeviceVulkan12Features>(device);
  const auto floats = properties_of<vk::PhysicalDeviceVulkan12Properties>(device);
  using Atomics = vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT;
  const auto atomics =
      has_extension(device, VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME) ? features_of<Atomics>(device) : Atomics{};
  Capabilities capabilities{
      .float64 = device.getFeatures().shaderFloat64 != 0,
      .float_atomics = atomics.shaderBufferFloat32AtomicAdd != 0,
      .float64_atomics = atomics.shaderBufferFloat32AtomicAdd && atomics.shaderBufferFloat64AtomicAdd,
      .int64_atomics = features.shaderBufferInt64Atomics != 0,
      .unified_memory = has_unified_memory(device),
      .sparse_binding = device.getFeatures().sparseBinding != 0,
      .shared_between_processes = shares_between_processes(device),
      .preserves_float32 = floats.shaderSignedZeroInfNanPreserveFloat32 != 0,
      .preserves_float64 = floats.shaderSignedZeroInfNanPreserveFloat64 != 0,
      .short_unrolling = device.getProperties().deviceType == vk::PhysicalDeviceType::eCpu,
      .max_threads = std::min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
      .shared_memory_bytes = limits.maxComputeSharedMemorySize,
      .push_constant_bytes = std::min(limits.maxPushConstantsSize, 256U),
      .max_groups = limits.maxComputeWorkGroupCount,
      .largest_allocation = largest_allocation(device),
      .largest_memory_block = largest_allocation(device),
  };
  query_subgroups(device, capabilities);
  query_float16(features, floats, capabilities);
  query_denormals(floats, capabilities);
  if (wants_matrices(device, capabilities)) query_matrices(device, capabilities);
  query_dot_products(device, capabilities);
  describe_architecture(device, capabilities);
  capabilities.max_submitted_work = max_submitted_work(device, capabilities.compute_units);
  hide_faulty_capabilities(device, capabilities);
  hide_disabled(capabilities);
  if (capabilities.subgroup_size != 0 && capabilities.pins_subgroups) {
    // A pipeline that is pinned to a subgroup size may have only so many subgroups.
    const auto sizes = properties_of<vk::PhysicalDeviceSubgroupSizeControlPropertiesEXT>(device);
    const uint64_t pinned = uint64_t{capabilities.subgroup_size} * sizes.maxComputeWorkgroupSubgroups;
    capabilities.max_threads = std::min<uint64_t>(capabilities.max_threads, pinned);
  }
  if (capabilities.subgroup_size == 0 || !capabilities.float16) {
    hide_matrices(capabilities);
  }
  if (!capabilities.float16) capabilities.float16_dot = capabilities.bfloat16_dot = false;
  // The instruction follows the shader's mode for denormal numbers, and float16 tensors are full of those.
  if (!capabilities.keeps_float16_denormals) capabilities.float16_dot = false;
  return capabilities;
}

vk::raii::Device create_device(const vk::raii::PhysicalDevice& device, const Capabilities& capabilities,
                               const std::vector<vk::DeviceQueueCreateInfo>& queues) {
  const bool matrices = capabilities.float16_matrix || capabilities.bfloat16_matrix || capabilities.int8_matrix;
  vk::PhysicalDeviceVulkan11Features vulkan11{.storageBuffer16BitAccess = true};
  vk::PhysicalDeviceVulkan12Features vulkan12{
      .pNext = &vulkan11,
      .storageBuffer8BitAccess = true,
      .shaderBufferInt64Atomics = capabilities.int64_atomics,
      .shaderFloat16 = capabilities.float16,
      .shaderInt8 = static_cast<bool>(capabilities.int8_matrix),
      .shaderSubgroupExtendedTypes = capabilities.subgroup_size != 0,
      .timelineSemaphore = true,
      .bufferDeviceAddress = true,
      .vulkanMemoryModel = matrices,
      .vulkanMemoryModelDeviceScope =
          matrices && features_of<vk::PhysicalDeviceVulkan12Features>(device).vulkanMemoryModelDeviceScope,
  };
  vk::PhysicalDeviceFeatures2 features{
      .pNext = &vulkan12,
      .features = {
          .shaderFloat64 = capabilities.float64, .shaderInt64 = true, .sparseBinding = capabilities.sparse_binding}};

  std::vector<const char*> extensions;
  const auto enable = [&](const char* extension, auto& extra_features) {
    extensions.push_back(extension);
    extra_features.pNext = std::exchange(features.pNext, &extra_features);
  };
  vk::PhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups{.subgroupSizeControl = capabilities.pins_subgroups,
                                                             .computeFullSubgroups = true};
  if (capabilities.subgroup_size != 0) enable(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME, subgroups);
  vk::PhysicalDeviceShaderAtomicFloatFeaturesEXT atomics{.shaderBufferFloat32AtomicAdd = true,
                                                         .shaderBufferFloat64AtomicAdd = capabilities.float64_atomics};
  if (capabilities.float_atomics) enable(VK_EXT_SHADER_ATOMIC_FLOAT_EXTENSION_NAME, atomics);
#ifdef VK_KHR_cooperative_matrix
  vk::PhysicalDeviceCooperativeMatrixFeaturesKHR matrix{.cooperativeMatrix = true};
  if (matrices) enable(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, matrix);
#endif
#ifdef TORCH_VK_HEADERS_HAVE_BFLOAT16
  vk::PhysicalDeviceShaderBfloat16FeaturesKHR bfloat16{
      .shaderBFloat16Type = true, .shaderBFloat16CooperativeMatrix = static_cast<bool>(capabilities.bfloat16_matrix)};
  if (capabilities.bfloat16_matrix || capabilities.bfloat16_dot)
    enable(VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, bfloat16);
#endif
  vk::PhysicalDeviceShaderIntegerDotProductFeaturesKHR integer_dot{.shaderIntegerDotProduct = true};
  if (capabilities.int8_dot) enable(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME, integer_dot);
  MixedFloatDotFeatures float_dot{.float16_into_float32 = capabilities.float16_dot,
                                  .bfloat16 = capabilities.bfloat16_dot};
  if (capabilities.float16_dot || capabilities.bfloat16_dot) enable(MixedFloatDotFeatures::kExtension, float_dot);
  if (capabilities.shared_between_processes) extensions.push_back(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  // A driver that lists the portability subset, as MoltenVK does, demands that it be enabled.
  for (const char* extension : {"VK_KHR_portability_subset", VK_EXT_MEMORY_BUDGET_EXTENSION_NAME}) {
    if (has_extension(device, extension)) extensions.push_back(extension);
  }

  return {device, vk::DeviceCreateInfo{.pNext = &features,
                                       .queueCreateInfoCount = static_cast<uint32_t>(queues.size()),
                                       .pQueueCreateInfos = queues.data(),
                                       .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                       .ppEnabledExtensionNames = extensions.data()}};
}

}  // namespace torch_vk::runtime
