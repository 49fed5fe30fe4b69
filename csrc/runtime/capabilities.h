// What a device can do beyond the required features. Kernels choose by this, never by vendor.
#pragma once

#include <algorithm>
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
  // The registers that a thread may use without spilling, in subgroups of `size`, or with zero of the usual size.
  uint32_t registers(uint32_t size = 0) const {
    return std::min(thread_registers, subgroup_registers / std::max(size != 0 ? size : subgroup_size, 1U));
  }

  bool float64 = false;
  bool float16 = false;  // Arithmetic, and conversions that round to nearest even.
  // Dot products of pairs summed in float32, and of four bytes summed in int32, each in one instruction.
  bool float16_dot = false;
  bool bfloat16_dot = false;
  bool int8_dot = false;
  bool float_atomics = false;
  bool float64_atomics = false;
  bool int64_atomics = false;
  bool unified_memory = false;
  bool sparse_binding = false;            // A buffer may lie in several blocks of memory.
  bool shared_between_processes = false;  // Memory can be handed to another process, as a file descriptor.
  // Whether a shader that asks float16 to round to nearest even must ask the same of these widths.
  bool rounds_with_float32 = false;
  bool rounds_with_float64 = false;
  // Whether shaders may ask that NaN, infinities and signed zeros survive optimization.
  bool preserves_float32 = false;
  bool preserves_float64 = false;
  // Whether shaders may ask that denormal numbers be kept.
  bool keeps_float16_denormals = false;
  bool keeps_float32_denormals = false;
  bool keeps_float64_denormals = false;
  // Whether the driver takes so long over unrolled loops that kernels keep them short. Shaders see SHORT_UNROLLING.
  bool short_unrolling = false;
  // The size of a kernel's subgroups, each full, with arithmetic, ballots and shuffles. Zero: use no such operation.
  // A kernel may ask for any other power of two within the range.
  uint32_t subgroup_size = 0;
  uint32_t min_subgroup_size = 0;
  uint32_t max_subgroup_size = 0;
  bool pins_subgroups = false;  // Whether a pipeline names its size. A device with only one need not offer that.
  MatrixShape float16_matrix;
  MatrixShape bfloat16_matrix;
  MatrixShape int8_matrix;

  uint32_t compute_units = 0;  // An estimate, where the driver does not say.
  // Registers hold 32 bits. These are the most that one thread has, that a subgroup's threads have together, and
  // that all the threads on a compute unit have.
  uint32_t thread_registers = 0;
  uint32_t subgroup_registers = 0;
  uint32_t unit_registers = 0;
  uint32_t unit_shared_memory_bytes = 0;
  uint32_t max_threads = 0;  // In one group; at least 128.
  uint32_t shared_memory_bytes = 0;
  uint32_t push_constant_bytes = 0;
  std::array<uint32_t, 3> max_groups{};
  size_t largest_allocation = 0;
  size_t largest_memory_block = 0;  // Of those that the driver allocates.
  size_t max_submitted_work = 0;    // What takes the device a fraction of a second; see work.h.
  // The time of a multiplication, beside one in float32.
  float float16_cost = 1;
  float float64_cost = 64;
  float int64_cost = 16;
};

}  // namespace torch_vk::runtime
