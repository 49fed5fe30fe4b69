// Opens every kernel: extensions, the launch convention and raw memory access.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_memory_scope_semantics : require
#if SUBGROUP_SIZE
#extension GL_EXT_shader_subgroup_extended_types_int64 : require
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_ballot : require
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_shuffle_relative : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#if USES_FLOAT16 && HAS_FLOAT16
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#endif

#define UNROLL [[unroll]]
// For a long loop that indexes no array: unrolled, it takes a software driver seconds to compile and runs no faster.
#if SHORT_UNROLLING
#define UNROLL_ON_GPU [[dont_unroll]]
#else
#define UNROLL_ON_GPU [[unroll]]
#endif

layout(local_size_x = THREADS) in;

// Follows the kernel's structure of arguments, and makes it `args`. Ask for the position in the grid with
// `group_id()`, never gl_WorkGroupID or gl_NumWorkGroups: a large grid takes several dispatches.
#if SKIPPABLE_STEP
#define STEP_VERDICT uint64_t verdict;  // See launch/step_guard.h.
#else
#define STEP_VERDICT
#endif
#if ARGUMENTS_IN_MEMORY
#define KERNEL_ARGUMENTS(Type)                                                                                   \
  layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer StoredArguments { Type value; }; \
  layout(push_constant) uniform Launch {                                                                         \
    uvec4 first_group;                                                                                           \
    uint64_t arguments;                                                                                          \
    STEP_VERDICT                                                                                                 \
  }                                                                                                              \
  launch
#define args StoredArguments(launch.arguments).value
#else
#define KERNEL_ARGUMENTS(Type)           \
  layout(push_constant) uniform Launch { \
    uvec4 first_group;                   \
    Type arguments;                      \
    STEP_VERDICT                         \
  }                                      \
  launch
#define args launch.arguments
#endif
#define group_id() (gl_WorkGroupID + launch.first_group.xyz)

// Consecutive ids share a subgroup.
uint thread_id() {
#if SUBGROUP_SIZE
  return gl_SubgroupID * SUBGROUP_SIZE + gl_SubgroupInvocationID;
#else
  return gl_LocalInvocationID.x;
#endif
}

uint ceil_div(uint a, uint b) { return (a + b - 1) / b; }

layout(buffer_reference, std430, buffer_reference_align = 1) buffer Bytes1 { uint8_t bits; };
layout(buffer_reference, std430, buffer_reference_align = 2) buffer Bytes2 { uint16_t bits; };
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Bytes4 { uint bits; };
layout(buffer_reference, std430, buffer_reference_align = 8) buffer Bytes8 { uvec2 bits; };
layout(buffer_reference, std430, buffer_reference_align = 16) buffer Bytes16 { uvec4 bits; };

// `bytes` is a constant power of two up to 16, and `address` a multiple of it.
uvec4 load_bits(uint64_t address, const uint bytes) {
  if (bytes == 1) return uvec4(uint(Bytes1(address).bits), 0, 0, 0);
  if (bytes == 2) return uvec4(uint(Bytes2(address).bits), 0, 0, 0);
  if (bytes == 4) return uvec4(Bytes4(address).bits, 0, 0, 0);
  if (bytes == 8) return uvec4(Bytes8(address).bits, 0, 0);
  return Bytes16(address).bits;
}

void store_bits(uint64_t address, const uint bytes, uvec4 bits) {
  if (bytes == 1) Bytes1(address).bits = uint8_t(bits.x);
  if (bytes == 2) Bytes2(address).bits = uint16_t(bits.x);
  if (bytes == 4) Bytes4(address).bits = bits.x;
  if (bytes == 8) Bytes8(address).bits = bits.xy;
  if (bytes == 16) Bytes16(address).bits = bits;
}

#include "lib/values.glsl"
