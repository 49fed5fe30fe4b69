// Makes chosen Vulkan calls fail, underneath the runtime.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>

namespace torch_vk::faults {

class Plan {
 public:
  // Numbers the calls from zero again, and makes `count` of them from `first` on return `result`.
  void fail(int first, int count, VkResult result) {
    const std::scoped_lock lock(mutex_);
    state_ = {.first = first, .count = count, .result = result};
  }
  void clear() { fail(0, 0, VK_SUCCESS); }

  int calls() {
    const std::scoped_lock lock(mutex_);
    return state_.calls;
  }
  // The first function that was made to fail, or null.
  const char* failed() {
    const std::scoped_lock lock(mutex_);
    return state_.failed;
  }

  VkResult result_of(const char* function) {
    const std::scoped_lock lock(mutex_);
    // A long wait would otherwise count as thousands of calls.
    const bool polls =
        std::string_view(function).find("vkGetSemaphore") == 0 || std::string_view(function).find("vkWait") == 0;
    state_.polls = polls ? state_.polls + 1 : 0;
    const int number = state_.polls > 4 ? state_.calls : state_.calls++;
    if (number < state_.first || number - state_.first >= state_.count) return VK_SUCCESS;
    if (state_.failed == nullptr) state_.failed = function;
    state_.calls = number + 1;
    return state_.result;
  }

 private:
  struct State {
    int first = 0;
    int count = 0;
    VkResult result = VK_SUCCESS;
    int calls = 0;
    int polls = 0;
    const char* failed = nullptr;
  };

  std::mutex mutex_;
  State state_;
};

inline Plan plan;

// `Tag` gives each function its own statics.
template <class Tag, class... Arguments>
PFN_vkVoidFunction make_fallible(Tag /*tag*/, const char* name, VkResult (*real)(Arguments...)) {
  static const char* const function = name;
  static std::atomic<decltype(real)> next;
  next = real;
  return reinterpret_cast<PFN_vkVoidFunction>(+[](Arguments... arguments) {
    const VkResult result = plan.result_of(function);
    return result != VK_SUCCESS ? result : next.load()(arguments...);
  });
}

// `real`, or if it can fail, a function that does so as `plan` says.
inline PFN_vkVoidFunction intercept(std::string_view name, PFN_vkVoidFunction real) {
  if (real == nullptr) return nullptr;
  if (name == "vkGetDeviceProcAddr") {
    static const auto next = reinterpret_cast<PFN_vkGetDeviceProcAddr>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(
        +[](VkDevice device, const char* function) { return intercept(function, next(device, function)); });
  }
#define FALLIBLE(function) \
  if (name == #function) return make_fallible([] {}, #function, reinterpret_cast<PFN_##function>(real))
  FALLIBLE(vkAllocateCommandBuffers);
  FALLIBLE(vkAllocateMemory);
  FALLIBLE(vkBeginCommandBuffer);
  FALLIBLE(vkBindBufferMemory);
  FALLIBLE(vkCreateBuffer);
  FALLIBLE(vkCreateCommandPool);
  FALLIBLE(vkCreateComputePipelines);
  FALLIBLE(vkCreateDebugUtilsMessengerEXT);
  FALLIBLE(vkCreateDevice);
  FALLIBLE(vkCreateInstance);
  FALLIBLE(vkCreatePipelineCache);
  FALLIBLE(vkCreatePipelineLayout);
  FALLIBLE(vkCreateQueryPool);
  FALLIBLE(vkCreateSemaphore);
  FALLIBLE(vkCreateShaderModule);
  FALLIBLE(vkEndCommandBuffer);
  FALLIBLE(vkEnumerateDeviceExtensionProperties);
  FALLIBLE(vkEnumerateInstanceExtensionProperties);
  FALLIBLE(vkEnumerateInstanceVersion);
  FALLIBLE(vkEnumeratePhysicalDevices);
#ifdef VK_KHR_cooperative_matrix
  FALLIBLE(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR);
#endif
  FALLIBLE(vkGetPipelineCacheData);
  FALLIBLE(vkGetQueryPoolResults);
  FALLIBLE(vkGetSemaphoreCounterValue);
  FALLIBLE(vkMapMemory);
  FALLIBLE(vkQueueSubmit);
  FALLIBLE(vkResetCommandPool);
  FALLIBLE(vkSetDebugUtilsObjectNameEXT);
  FALLIBLE(vkWaitSemaphores);
#undef FALLIBLE
  return real;
}

}  // namespace torch_vk::faults
