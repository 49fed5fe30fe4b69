// The GLSL files under csrc/kernels, which the build embeds in the library.
#pragma once

#include <span>
#include <string_view>

namespace torch_vk::kernels {

struct ShaderFile {
  std::string_view name;  // Relative to csrc/kernels.
  std::string_view text;
};

std::span<const ShaderFile> embedded_shader_files();

// The same, except for those of which the folder that TORCH_VK_SHADER_DIR names has another version.
std::span<const ShaderFile> shader_files();

// Changes with any source file of the kernels, their launchers included.
std::string_view kernels_digest();

}  // namespace torch_vk::kernels
