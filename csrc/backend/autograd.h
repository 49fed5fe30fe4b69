// Gives the autograd engine its threads for "vk" when a device opens, instead of at the first backward().
//
// The engine counts devices once, as it starts. If it finds any, it refuses backward() in every child forked from then
// on, even on the CPU; if it finds none, it can serve none later. So it is told of none, and gets its threads from us.
#pragma once

#include <c10/core/Device.h>

namespace torch_vk {

// Whether this count of the devices is the engine's one, and should find none. Never true once a device is open.
bool hide_devices_from_this_count() noexcept;

// Call it before a device opens, from one thread at a time.
void start_autograd_threads(c10::DeviceIndex device_count);

}  // namespace torch_vk
