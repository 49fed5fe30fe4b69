// The devices that PyTorch sees as "vk:0", "vk:1" and so on, and each thread's current one.
#pragma once

#include <c10/core/Device.h>

#include <vector>

#include "runtime/device.h"

namespace torch_vk {

constexpr c10::DeviceType kVk = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex kMaxDevices = 16;

using runtime::Capabilities;

// Starts the drivers, but opens no device. Empty, and never an error, where Vulkan is unusable.
const std::vector<const runtime::Adapter*>& visible_adapters() noexcept;
c10::DeviceIndex device_count() noexcept;
// Meaningful only where the count is zero.
const std::string& why_no_device();

c10::DeviceIndex current_device();
void set_current_device(c10::DeviceIndex index);
// The current device for a negative index. Throws, saying what to do, if there is no such device.
c10::DeviceIndex resolve_device(c10::DeviceIndex index);

// Opens the device at its first use. It then stays open until the process ends.
runtime::Device& open_device(c10::DeviceIndex index);
c10::DeviceIndex index_of(const runtime::Device& device);
// Null if the device has not been opened.
runtime::Device* device_if_open(c10::DeviceIndex index);

inline const Capabilities& capabilities(c10::Device device) { return open_device(device.index()).capabilities(); }

// Whether this process was forked from one that had started the drivers, which do not survive that.
bool in_bad_fork();

template <class Visit>
void for_each_open_device(Visit visit) {
  if (in_bad_fork()) return;
  for (c10::DeviceIndex index = 0; index < kMaxDevices; ++index) {
    if (runtime::Device* device = device_if_open(index)) visit(*device);
  }
}

}  // namespace torch_vk
