// Ways around two hazards of MoltenVK, which runs Vulkan on Metal. Both were found by reading its source.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/handles.h"

namespace torch_vk::runtime {

// SPIRV-Cross turns each `precise` sum, difference and product into a call that Metal may not optimize, and the product
// is `fma(l, r, 0)`, which makes -0 into 0. These two turn them into one `fma` each, with a 1 or a -0 that the shader
// computes as it starts. That rounds as the plain operation does, and no compiler can fold it back into one and fuse
// it.
std::string with_opaque_identities(std::string source);
void precise_arithmetic_as_fma(std::vector<uint32_t>& module);

// While one exists, none of a device's queues has work, and no thread can submit any.
class IdleQueues {
 public:
  explicit IdleQueues(Device::Handles& handles);

 private:
  std::vector<std::unique_lock<std::mutex>> locks_;
};

}  // namespace torch_vk::runtime
