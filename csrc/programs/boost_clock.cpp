// The process in which the clock keeper makes its devices; see runtime/quirks/clock_keeper.h.
//
//   torch-vk-clock ADAPTER QUEUE_FAMILY
//
// It makes and drops a device for each byte of its input, and ends with that.
#include <iostream>

#include "runtime/handles.h"
#include "runtime/platform.h"

int main(int count, char** arguments) try {
  using namespace torch_vk::runtime;
  if (count != 3) throw Error("expected the numbers of an adapter and of a queue family");
  Companion::detach();
  const vk::raii::PhysicalDevice& physical = instance().adapters.at(std::stoul(arguments[1])).handle->device;
  const float priority = 0;
  const vk::DeviceQueueCreateInfo queue{.queueFamilyIndex = static_cast<uint32_t>(std::stoul(arguments[2])),
                                        .queueCount = 1,
                                        .pQueuePriorities = &priority};
  for (char request = 0; std::cin.get(request);) {
    const vk::raii::Device device(physical, {.queueCreateInfoCount = 1, .pQueueCreateInfos = &queue});
  }
} catch (const std::exception& error) {
  std::cerr << "torch-vk-clock: " << error.what() << '\n';
  return 1;
}
