// With LP_NATIVE_VECTOR_WIDTH=512, which gives it subgroups of 16, Mesa 26's lavapipe overruns its stack in
// lp_build_pack wherever a shader joins two words into 64 bits. On a CPU without AVX-512, it also rounds ties away from
// zero, and drops the sign of a zero that it rounded to. These keep our shaders clear of both faults.
//
// No user needs that width. We keep it working because it is our only way to execute kernels on subgroups of 16,
// which Intel's GPUs use.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace torch_vk::runtime {

// Replaces the GLSL functions that join words, and those that round.
std::string without_faulty_builtins(std::string source);

// The driver splits a 64-bit bitwise operation with a constant into words, and joins them. This adds to both operands a
// zero that it cannot see through.
void hide_bitwise_constants(std::vector<uint32_t>& module);

}  // namespace torch_vk::runtime
