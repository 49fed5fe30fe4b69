// Compiles GLSL to SPIR-V in the process, with glslang.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/capabilities.h"

namespace torch_vk::runtime {

struct Shader {
  std::vector<uint32_t> spirv;
  size_t push_constant_bytes = 0;  // As the shader declares them.
};

// Throws Error with the compiler's log. The shader gets IEEE behaviour as far as `capabilities` allow.
Shader compile(const std::string& name, const std::string& source, const Capabilities& capabilities);

// Puts whole lines of preprocessor directives after the `#version`.
std::string with_directives(std::string source, const std::string& directives);

// What a group's shared variables take, without the padding that a driver may add.
size_t shared_memory_bytes(const std::vector<uint32_t>& spirv);

// Part of every key of the disk cache: add a revision to it when `compile` comes to emit other code.
std::string compiler_version();
bool compiler_has_cooperative_matrices();
bool compiler_has_bfloat16();

}  // namespace torch_vk::runtime
