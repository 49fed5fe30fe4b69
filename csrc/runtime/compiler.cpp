#include "runtime/compiler.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <utility>

#include "runtime/counters.h"
#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

bool compiler_at_least(int major, int minor) {
  const glslang::Version version = glslang::GetVersion();
  return std::pair(version.major, version.minor) >= std::pair(major, minor);
}

// Asks that NaN, infinities and signed zeros survive, and that float16 round to nearest even. GLSL can
// state an execution mode for one width only, so the instructions are added to the SPIR-V.
void add_float_modes(std::vector<uint32_t>& spirv, const Capabilities& capabilities) {
  constexpr size_t kHeaderWords = 5;
  constexpr uint32_t kOpEntryPoint = 15, kOpExecutionMode = 16, kOpCapability = 17, kOpTypeFloat = 22;
  struct Mode {
    uint32_t mode;
    uint32_t capability;
  };
  constexpr Mode kSignedZeroInfNanPreserve{4461, 4466}, kRoundingModeRte{4462, 4467};

  std::vector<uint32_t> declarations, modes;
  uint32_t entry_point = 0;
  size_t after_entry_point = 0;
  const auto add = [&](Mode mode, uint32_t width) {
    declarations.insert(declarations.end(), {2U << 16 | kOpCapability, mode.capability});
    modes.insert(modes.end(), {4U << 16 | kOpExecutionMode, entry_point, mode.mode, width});
  };
  for (size_t at = kHeaderWords; at < spirv.size(); at += spirv[at] >> 16) {
    if ((spirv[at] & 0xffff) == kOpEntryPoint) {
      entry_point = spirv[at + 2];
      after_entry_point = at + (spirv[at] >> 16);
    }
    if (spirv[at] != (3U << 16 | kOpTypeFloat)) continue;  // bfloat16 has a fourth word.
    const uint32_t width = spirv[at + 2];
    if (width == 16 && capabilities.float16) add(kRoundingModeRte, width);
    if (width == 16   ? capabilities.float16
        : width == 32 ? capabilities.preserves_float32
                      : capabilities.preserves_float64) {
      add(kSignedZeroInfNanPreserve, width);
    }
  }
  spirv.insert(spirv.begin() + static_cast<ptrdiff_t>(after_entry_point), modes.begin(), modes.end());
  spirv.insert(spirv.begin() + kHeaderWords, declarations.begin(), declarations.end());
}

}  // namespace

Shader compile(const std::string& name, const std::string& source, const Capabilities& capabilities) {
  [[maybe_unused]] static const bool initialized = glslang::InitializeProcess();
  counters.compiles.add();

  const auto messages = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  const char* text = source.c_str();
  glslang::TShader shader(EShLangCompute);
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  if (!shader.parse(GetDefaultResources(), 460, false, messages)) {
    throw Error("Kernel " + name + " does not compile:\n" + shader.getInfoLog());
  }
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(messages) || !program.buildReflection()) {
    throw Error("Kernel " + name + " does not link:\n" + program.getInfoLog());
  }

  Shader compiled;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), compiled.spirv);
  add_float_modes(compiled.spirv, capabilities);
  if (program.getNumUniformBlocks() > 0) compiled.push_constant_bytes = program.getUniformBlock(0).size;
  return compiled;
}

std::string compiler_version() {
  const glslang::Version version = glslang::GetVersion();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." + std::to_string(version.patch);
}

bool compiler_has_cooperative_matrices() { return compiler_at_least(13, 0); }

bool compiler_has_bfloat16() { return compiler_at_least(15, 3); }

}  // namespace torch_vk::runtime
