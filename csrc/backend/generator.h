// The random number generator of a device: a Philox key and a position in its sequence.
#pragma once

#include <ATen/core/Generator.h>

namespace torch_vk {

struct PhiloxState {
  uint64_t seed;
  uint64_t offset;
};

at::Generator make_generator(c10::DeviceIndex device);
// Starts no driver, so that `torch.manual_seed` costs a CPU program nothing.
const at::Generator& default_generator(c10::DeviceIndex device);

// Reserves `count` offsets from `generator`, or from the default one of `device`, and returns the first.
PhiloxState advance_generator(const std::optional<at::Generator>& generator, c10::Device device, uint64_t count);

}  // namespace torch_vk
