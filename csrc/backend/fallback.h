// What happens to an operator with no kernel: an error, or on request a counted run on the CPU.
#pragma once

#include <torch/library.h>

#include <cstdint>
#include <map>
#include <string>

namespace torch_vk {

struct FallbackCost {
  int64_t calls = 0;
  int64_t nanoseconds = 0;
  int64_t bytes_copied = 0;
};

// For an operator that would otherwise get a kernel of ATen's that works only on the CPU.
torch::CppFunction fallback_kernel();

// For the whole process. Starts as PYTORCH_ENABLE_VK_FALLBACK says.
bool fallback_enabled();
void set_fallback_enabled(bool enabled);

// By operator name, without the overload.
std::map<std::string, FallbackCost> fallback_costs();
void reset_fallback_costs();

}  // namespace torch_vk
