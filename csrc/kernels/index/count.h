// Counts how often each of a few small numbers occurs.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// As many counters as the shared memory of every device holds.
constexpr int64_t kMostCountedBins = 4096;

// `positions` is a vector of fewer than 2^31 integers. Those outside [0, bins) are passed over. The counts are int32.
at::Tensor count(const at::Tensor& positions, int64_t bins);

}  // namespace torch_vk::kernels
