// Checks a condition on the device, without waiting for it.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace torch_vk::kernels {

// Unless the one element of `condition` is nonzero, the next synchronization raises RuntimeError with `message`.
// Each distinct message is kept for the life of the process.
void assert_async(const at::Tensor& condition, std::string_view message);

}  // namespace torch_vk::kernels
