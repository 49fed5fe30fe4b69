// The real Vulkan loader, to which ours passes each call.
#pragma once

#include <dlfcn.h>

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <mutex>

inline VkInstance instance = VK_NULL_HANDLE;
inline std::mutex mutex;  // Guards all of this library's state.

inline PFN_vkVoidFunction find_real(VkInstance owner, const char* name) {
  static const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(dlsym(dlopen("libvulkan.so.1", RTLD_NOW), "vkGetInstanceProcAddr"));
  return find(owner, name);
}

#define REAL(function) reinterpret_cast<PFN_##function>(find_real(instance, #function))
