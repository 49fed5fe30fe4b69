// Assembles the complete GLSL text of one variant of a kernel.
#pragma once

#include <string>
#include <string_view>

#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

struct ShaderTemplate {
  std::string_view name;
  std::string_view file;
  std::string_view declarations;
  bool arguments_in_memory;
  bool skippable;
};

// In order: the device's capabilities as macros, lib/prelude.glsl, a pointer type for each dtype, the variant's
// parameters, the declarations, and the file, if any. Includes are expanded, so the text stands alone.
std::string shader_source(const ShaderTemplate& shader, const Variant& variant,
                          const runtime::Capabilities& capabilities, const runtime::Adapter& adapter);

}  // namespace torch_vk::kernels
