// Rounds counts to powers of two, as the lanes that share work in a group must be.
#pragma once

#include <bit>
#include <cstdint>

namespace torch_vk::kernels {

// The nearest power of two on that side of `n`, or `n` itself. Both are at least one.
constexpr int64_t power_below(int64_t n) { return static_cast<int64_t>(std::bit_floor<uint64_t>(n > 0 ? n : 1)); }
constexpr int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }

}  // namespace torch_vk::kernels
