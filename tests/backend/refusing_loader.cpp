// A Vulkan loader in front of the real one, whose driver cannot build the shaders that a test names.
#include <dlfcn.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <utility>
#include <vector>

namespace {

constexpr uint32_t kOpCapability = 17, kCooperativeMatrix = 6022;

bool refuses_matrices = false;
bool refuses_next = false;
std::vector<uint32_t> refused_code;
PFN_vkGetDeviceProcAddr find_in_driver = nullptr;

VkResult create_shader(VkDevice device, const VkShaderModuleCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkShaderModule* made) {
  const std::vector code(info->pCode, info->pCode + info->codeSize / 4);
  if (std::exchange(refuses_next, false)) refused_code = code;
  if (code == refused_code) return VK_ERROR_UNKNOWN;
  for (size_t at = 5; refuses_matrices && at < code.size(); at += code[at] >> 16) {
    if ((code[at] & 0xffff) == kOpCapability && code[at + 1] == kCooperativeMatrix) return VK_ERROR_UNKNOWN;
  }
  const auto create = reinterpret_cast<PFN_vkCreateShaderModule>(find_in_driver(device, "vkCreateShaderModule"));
  return create(device, info, allocator, made);
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  if (std::string_view(name) == "vkGetDeviceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(find_for_device);
  if (std::string_view(name) != "vkCreateShaderModule") return find_in_driver(device, name);
  return reinterpret_cast<PFN_vkVoidFunction>(create_shader);
}

}  // namespace

extern "C" {

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char* name) {
  static void* const real = dlopen("libvulkan.so.1", RTLD_NOW);
  find_in_driver = reinterpret_cast<PFN_vkGetDeviceProcAddr>(dlsym(real, "vkGetDeviceProcAddr"));
  if (std::string_view(name) == "vkGetDeviceProcAddr") return reinterpret_cast<PFN_vkVoidFunction>(find_for_device);
  return reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(real, "vkGetInstanceProcAddr"))(instance, name);
}

void refuse_matrices() { refuses_matrices = true; }
void refuse_next() { refuses_next = true; }
}
