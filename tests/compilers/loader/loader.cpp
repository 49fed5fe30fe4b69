// A Vulkan loader in front of the real one, for drivers that run over a shim. tests/compilers/launch.py steers it.
#include <string_view>

#include "driver.h"
#include "pretending.h"
#include "recording.h"

namespace {

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name);

PFN_vkVoidFunction find_own(std::string_view name) {
  const auto erased = [](auto* function) { return reinterpret_cast<PFN_vkVoidFunction>(function); };
  static const std::map<std::string_view, PFN_vkVoidFunction> functions = {
      {"vkGetDeviceProcAddr", erased(find_for_device)},
      {"vkCreateDevice", erased(recording::create_device)},
      {"vkCreateShaderModule", erased(recording::create_module)},
      {"vkCreateComputePipelines", erased(recording::create_pipeline)},
      {"vkSetDebugUtilsObjectNameEXT", erased(recording::set_name)},
      {"vkQueueSubmit", erased(pretending::submit)},
      {"vkGetSemaphoreCounterValue", erased(pretending::get_counter)},
      {"vkBindBufferMemory", erased(pretending::bind_memory)},
      {"vkMapMemory", erased(pretending::map_memory)},
      {"vkDestroyBuffer", erased(pretending::destroy_buffer)},
      {"vkCmdBindPipeline", erased(pretending::bind_pipeline)},
      {"vkCmdCopyBuffer", erased(pretending::copy_buffer)},
      {"vkCmdPushConstants", erased(pretending::push_constants)},
  };
  const auto found = functions.find(name);
  return found == functions.end() ? nullptr : found->second;
}

PFN_vkVoidFunction find_for_device(VkDevice device, const char* name) {
  const PFN_vkVoidFunction own = find_own(name);
  return own != nullptr ? own : REAL(vkGetDeviceProcAddr)(device, name);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance owner, const char* name) {
  if (owner != VK_NULL_HANDLE) instance = owner;
  const PFN_vkVoidFunction own = find_own(name);
  return own != nullptr ? own : find_real(owner, name);
}

void record_into(const char* folder) { recording::folder = folder; }
void disassemble(bool wanted) { recording::disassembles = wanted; }
void answer_after(const char* kernel, const char* bytes, int size) { pretending::answers[kernel].assign(bytes, size); }
}
#pragma GCC visibility pop
