// What a device can do beyond the required features. Kernels choose by this, never by vendor.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace torch_vk::runtime {

// The shape of one cooperative matrix product with 32-bit sums: [m, k] times [k, n].
struct MatrixShape {
  explicit operator bool() const { return m != 0; }

  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t k = 0;
};

struct Capabilities {
  bool float64 = false;
  bool float16 = false;  // Arithmetic, and conversions that round to nearest even.
  bool float_atomics = false;
  bool float64_atomics = false;
  bool int64_atomics = false;
  bool unified_memory = false;
  // Whether shaders may ask that NaN, infinities and signed zeros survive optimization.
  bool preserves_float32 = false;
  bool preserves_float64 = false;
  // Whether shaders may ask that denormal numbers be kept.
  bool keeps_float16_denormals = false;
  bool keeps_float32_denormals = false;
  bool keeps_float64_denormals = false;
  // Whether the driver takes so long over unrolled loops that kernels keep them short. Shaders see SHORT_UNROLLING.
  bool short_unrolling = false;
  // The size of every subgroup, each full, with arithmetic, ballots and shuffles. Zero: use no subgroup operation.
  uint32_t subgroup_size = 0;
  MatrixShape float16_matrix;
  MatrixShape bfloat16_matrix;
  MatrixShape int8_matrix;

  uint32_t compute_units = 0;  // An estimate, where the driver does not say.
  uint32_t max_threads = 0;    // In one group; at least 128.
  uint32_t shared_memory_bytes = 0;
  uint32_t push_constant_bytes = 0;
  std::array<uint32_t, 3> max_groups{};
  size_t largest_allocation = 0;
  size_t max_submitted_work = 0;  // What takes the device a fraction of a second; see work.h.
};

}  // namespace torch_vk::runtime
