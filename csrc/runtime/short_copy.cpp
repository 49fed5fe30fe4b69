#include "runtime/short_copy.h"

namespace torch_vk::runtime {
namespace {

// A thread owns a byte.
constexpr const char* kSource = R"(
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(local_size_x = THREADS) in;
layout(buffer_reference, std430, buffer_reference_align = 1) buffer Bytes { uint8_t at[]; };
layout(push_constant) uniform Launch { uvec4 header; Bytes target; Bytes source; uint64_t bytes; };
void main() {
  const uint i = gl_LocalInvocationIndex;
  if (i < bytes) target.at[i] = source.at[i];
}
)";

}  // namespace

std::unique_ptr<Pipeline> ShortCopy::compile(Device& device) {
  const std::string source = "#version 460\n#define THREADS " + std::to_string(kMaxBytes) + kSource;
  return std::make_unique<Pipeline>(device, "short_copy", Source{.text = source}, sizeof(ShortCopy));
}

}  // namespace torch_vk::runtime
