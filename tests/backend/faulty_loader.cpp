// A Vulkan loader in front of the real one, through which test_faults.py makes the driver fail or pose as another.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "../runtime/faults.h"

namespace {

using torch_vk::faults::plan;

constexpr std::string_view kPortabilitySubset = "VK_KHR_portability_subset";

uint32_t posed_version = 0;
uint64_t posed_budget = 0;
bool poses_as_portability_driver = false;
VkInstance instance = VK_NULL_HANDLE;

PFN_vkVoidFunction find_real(VkInstance owner, const char* name) {
  static const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  return find(owner, name);
}

#define REAL(function) reinterpret_cast<PFN_##function>(find_real(instance, #function))

VkResult create_instance(const VkInstanceCreateInfo* info, const VkAllocationCallbacks* allocator, VkInstance* made) {
  const bool asks = (info->flags & VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR) != 0;
  if (poses_as_portability_driver && !asks) return VK_ERROR_INCOMPATIBLE_DRIVER;
  const VkResult result = REAL(vkCreateInstance)(info, allocator, made);
  if (result == VK_SUCCESS) instance = *made;
  return result;
}

void get_properties(VkPhysicalDevice device, VkPhysicalDeviceProperties* properties) {
  REAL(vkGetPhysicalDeviceProperties)(device, properties);
  if (posed_version != 0) properties->apiVersion = posed_version;
}

void get_memory_properties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties2* properties) {
  REAL(vkGetPhysicalDeviceMemoryProperties2)(device, properties);
  auto* budget = static_cast<VkPhysicalDeviceMemoryBudgetPropertiesEXT*>(properties->pNext);
  if (budget == nullptr || posed_budget == 0) return;
  std::ranges::fill(budget->heapBudget, posed_budget);
  std::ranges::fill(budget->heapUsage, 0);
}

VkResult list_extensions(VkPhysicalDevice device, const char* layer, uint32_t* count, VkExtensionProperties* found) {
  const VkResult result = REAL(vkEnumerateDeviceExtensionProperties)(device, layer, count, found);
  if (!poses_as_portability_driver) return result;
  if (found != nullptr) std::strcpy(found[*count].extensionName, kPortabilitySubset.data());
  ++*count;
  return result;
}

VkResult create_device(VkPhysicalDevice device, const VkDeviceCreateInfo* info, const VkAllocationCallbacks* allocator,
                       VkDevice* made) {
  std::vector<const char*> extensions(info->ppEnabledExtensionNames,
                                      info->ppEnabledExtensionNames + info->enabledExtensionCount);
  const bool enables = std::erase(extensions, kPortabilitySubset) != 0;
  if (enables != poses_as_portability_driver) return VK_ERROR_INITIALIZATION_FAILED;
  VkDeviceCreateInfo plain = *info;
  plain.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  plain.ppEnabledExtensionNames = extensions.data();
  return REAL(vkCreateDevice)(device, &plain, allocator, made);
}

PFN_vkVoidFunction find_posing(VkInstance owner, const char* name) {
  const auto is = [&](std::string_view function) { return function == name; };
  const auto erased = [](auto* function) { return reinterpret_cast<PFN_vkVoidFunction>(function); };
  if (is("vkCreateInstance")) return erased(create_instance);
  if (is("vkGetPhysicalDeviceProperties")) return erased(get_properties);
  if (is("vkGetPhysicalDeviceMemoryProperties2")) return erased(get_memory_properties);
  if (is("vkEnumerateDeviceExtensionProperties")) return erased(list_extensions);
  if (is("vkCreateDevice")) return erased(create_device);
  return find_real(owner, name);
}

}  // namespace

extern "C" {

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance owner, const char* name) {
  return torch_vk::faults::intercept(name, find_posing(owner, name));
}

void fail_calls(int first, int count, VkResult result) { plan.fail(first, count, result); }
int calls_made() { return plan.calls(); }
const char* failed_function() { return plan.failed(); }

void pose_as_vulkan_1(int minor) { posed_version = VK_MAKE_API_VERSION(0, 1, minor, 0); }
void pose_with_budget(int mebibytes) { posed_budget = static_cast<uint64_t>(mebibytes) << 20; }
void pose_as_portability_driver() { poses_as_portability_driver = true; }
}
