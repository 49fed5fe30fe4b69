#include "runtime/arithmetic/matrices.h"

#include <optional>

#include "runtime/adapter/physical_device.h"
#include "runtime/arithmetic/matrix_shapes.h"
#include "runtime/compiler/compiler.h"
#include "runtime/handles.h"

namespace torch_vk::runtime {
namespace {

#ifdef VK_KHR_cooperative_matrix

// Vulkan's name for the type, if shaders can have matrices of it.
std::optional<vk::ComponentTypeKHR> component_type(const vk::raii::PhysicalDevice& device, MatrixType type) {
  if (!compiler_has_cooperative_matrices() || !has_extension(device, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME))
    return {};
  // Lavapipe lists the extension with its feature off when its vectors are 128 bits wide.
  if (!features_of<vk::PhysicalDeviceCooperativeMatrixFeaturesKHR>(device).cooperativeMatrix) return {};
  const auto features = features_of<vk::PhysicalDeviceVulkan12Features>(device);
  if (!features.vulkanMemoryModel) return {};
  if (type == MatrixType::float16) return vk::ComponentTypeKHR::eFloat16;
  if (type == MatrixType::int8 && features.shaderInt8) return vk::ComponentTypeKHR::eSint8;
#ifdef TORCH_VK_HEADERS_HAVE_BFLOAT16
  if (type == MatrixType::bfloat16 && compiler_has_bfloat16() &&
      has_extension(device, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME) &&
      features_of<vk::PhysicalDeviceShaderBfloat16FeaturesKHR>(device).shaderBFloat16CooperativeMatrix) {
    return vk::ComponentTypeKHR::eBfloat16;
  }
#endif
  return {};
}

std::vector<MatrixShape> usable_shapes(const vk::raii::PhysicalDevice& device, MatrixType type) {
  const std::optional<vk::ComponentTypeKHR> operands = component_type(device, type);
  if (!operands) return {};
  const bool bytes = type == MatrixType::int8;
  std::vector<MatrixShape> shapes;
  for (const auto& shape : device.getCooperativeMatrixPropertiesKHR()) {
    const bool typed = shape.AType == operands && shape.BType == operands && shape.ResultType == shape.CType &&
                       shape.CType == (bytes ? vk::ComponentTypeKHR::eSint32 : vk::ComponentTypeKHR::eFloat32) &&
                       shape.scope == vk::ScopeKHR::eSubgroup && !shape.saturatingAccumulation;
    // Kernels address a matrix in units of 16 bytes.
    const bool fits =
        std::max(shape.MSize, shape.NSize) <= 16 && shape.KSize <= (bytes ? 32 : 16) && (!bytes || shape.KSize >= 16);
    if (typed && fits) shapes.push_back({.m = shape.MSize, .n = shape.NSize, .k = shape.KSize});
  }
  return shapes;
}

#else

std::vector<MatrixShape> usable_shapes(const vk::raii::PhysicalDevice& /*device*/, MatrixType /*type*/) { return {}; }

#endif

MatrixShape largest_shape(const vk::raii::PhysicalDevice& device, MatrixType type) {
  const std::vector<MatrixShape> shapes = usable_shapes(device, type);
  const auto volume = [](const MatrixShape& shape) { return shape.m * shape.n * shape.k; };
  return shapes.empty() ? MatrixShape{} : std::ranges::max(shapes, {}, volume);
}

}  // namespace

void query_matrices(const vk::raii::PhysicalDevice& device, Capabilities& capabilities) {
  capabilities.float16_matrix = largest_shape(device, MatrixType::float16);
  capabilities.bfloat16_matrix = largest_shape(device, MatrixType::bfloat16);
  capabilities.int8_matrix = largest_shape(device, MatrixType::int8);
}

std::vector<MatrixShape> matrix_shapes(const Adapter& adapter, MatrixType type) {
  const Capabilities& capabilities = adapter.capabilities;
  const std::array largest{capabilities.float16_matrix, capabilities.bfloat16_matrix, capabilities.int8_matrix};
  if (!largest.at(static_cast<size_t>(type))) return {};
  return usable_shapes(adapter.handle->device, type);
}

}  // namespace torch_vk::runtime
