// Whether a device has lost work. From then on no result can be trusted, so every use of the device raises.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "runtime/error.h"
#include "runtime/vulkan.h"

namespace torch_vk::runtime {

class Health {
 public:
  void check() const {
    if (lost_.load(std::memory_order_acquire)) throw DeviceLost(message_);
  }

  [[noreturn]] void lose(const std::string& cause) {
    std::call_once(first_loss_, [&] {
      message_ = "The \"vk\" device was lost (" + cause +
                 "), and its tensors with it. A kernel may have run past the driver's time limit, or the GPU was "
                 "reset. Restart the process to use the device again.";
      lost_.store(true, std::memory_order_release);
    });
    throw DeviceLost(message_);
  }

  // Makes a Vulkan call whose every failure loses work.
  template <class Call>
  auto vital(Call call) {
    check();
    try {
      return call();
    } catch (const vk::SystemError& error) {
      lose(error.what());
    }
  }

  // Makes Vulkan calls that change nothing when they fail, unless the driver says that the device is lost.
  template <class Call>
  auto repeatable(Call call) {
    check();
    try {
      return call();
    } catch (const vk::DeviceLostError& error) {
      lose(error.what());
    } catch (const vk::SystemError& error) {
      refuse(error);
    }
  }

 private:
  [[noreturn]] static void refuse(const vk::SystemError& error) {
    const std::string cause = std::string(" (") + error.what() + "). Earlier work is not lost";
    for (const vk::Result shortage : {vk::Result::eErrorOutOfHostMemory, vk::Result::eErrorOutOfDeviceMemory,
                                      vk::Result::eErrorTooManyObjects, vk::Result::eErrorMemoryMapFailed}) {
      if (error.code() != shortage) continue;
      throw OutOfMemory("The Vulkan driver ran out of memory" + cause + ": free some memory and go on.");
    }
    throw Error("The Vulkan driver failed" + cause + ".");
  }

  std::atomic<bool> lost_{false};
  std::once_flag first_loss_;
  std::string message_;
};

}  // namespace torch_vk::runtime
