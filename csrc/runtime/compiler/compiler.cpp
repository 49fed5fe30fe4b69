#include "runtime/compiler/compiler.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <span>
#include <utility>

#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

// From the SPIR-V specification.
constexpr size_t kHeaderWords = 5;
constexpr uint32_t kOpEntryPoint = 15, kOpExecutionMode = 16, kOpCapability = 17, kOpTypeBool = 20, kOpTypeInt = 21,
                   kOpTypeFloat = 22, kOpTypeVector = 23, kOpTypeMatrix = 24, kOpTypeArray = 28, kOpTypeStruct = 30,
                   kOpTypePointer = 32, kOpConstant = 43, kOpVariable = 59;
constexpr uint32_t kWorkgroupStorage = 4;

bool compiler_at_least(int major, int minor) {
  const glslang::Version version = glslang::GetVersion();
  return std::pair(version.major, version.minor) >= std::pair(major, minor);
}

// Asks that NaN, infinities, signed zeros and denormal numbers survive, and that float16 round to nearest even. GLSL
// can state an execution mode for one width only, so the instructions are added to the SPIR-V.
void add_float_modes(std::vector<uint32_t>& spirv, const Capabilities& capabilities) {
  struct Mode {
    uint32_t mode;
    uint32_t capability;
  };
  constexpr Mode kDenormPreserve{4459, 4464}, kSignedZeroInfNanPreserve{4461, 4466}, kRoundingModeRte{4462, 4467};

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
    if (width == 16 && capabilities.float16) {
      add(kRoundingModeRte, 16);
      if (capabilities.rounds_with_float32) add(kRoundingModeRte, 32);
      if (capabilities.rounds_with_float64) add(kRoundingModeRte, 64);
    }
    if (width == 16   ? capabilities.float16
        : width == 32 ? capabilities.preserves_float32
                      : capabilities.preserves_float64) {
      add(kSignedZeroInfNanPreserve, width);
    }
  }
  // Whatever types the shader has: the device may tie the widths together, and `unpackHalf2x16` names no 16-bit type.
  if (capabilities.keeps_float16_denormals) add(kDenormPreserve, 16);
  if (capabilities.keeps_float32_denormals) add(kDenormPreserve, 32);
  if (capabilities.keeps_float64_denormals) add(kDenormPreserve, 64);
  spirv.insert(spirv.begin() + static_cast<ptrdiff_t>(after_entry_point), modes.begin(), modes.end());
  spirv.insert(spirv.begin() + kHeaderWords, declarations.begin(), declarations.end());
}

}  // namespace

Shader compile(const std::string& name, const std::string& source, const Capabilities& capabilities) {
  [[maybe_unused]] static const bool initialized = glslang::InitializeProcess();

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

std::string with_directives(std::string source, const std::string& directives) {
  if (!directives.empty()) source.insert(source.find('\n', source.find("#version")) + 1, directives + "#line 2\n");
  return source;
}

size_t shared_memory_bytes(const std::vector<uint32_t>& spirv) {
  // By id: the size of a type or of what a pointer to shared memory points to, or the value of a constant.
  std::vector<size_t> known(spirv[3]);
  size_t total = 0;
  for (size_t at = kHeaderWords; at < spirv.size(); at += spirv[at] >> 16) {
    const auto operands = std::span(spirv).subspan(at + 1, (spirv[at] >> 16) - 1);
    switch (spirv[at] & 0xffff) {
      case kOpTypeBool:
        known[operands[0]] = 4;
        break;
      case kOpTypeInt:
      case kOpTypeFloat:
        known[operands[0]] = operands[1] / 8;
        break;
      case kOpTypeVector:
      case kOpTypeMatrix:
        known[operands[0]] = known[operands[1]] * operands[2];
        break;
      case kOpTypeArray:
        known[operands[0]] = known[operands[1]] * known[operands[2]];
        break;
      case kOpTypeStruct:
        for (const uint32_t member : operands.subspan(1)) known[operands[0]] += known[member];
        break;
      case kOpTypePointer:
        known[operands[0]] = operands[1] == kWorkgroupStorage ? known[operands[2]] : sizeof(uint64_t);
        break;
      case kOpConstant:
        known[operands[1]] = operands[2];
        break;
      case kOpVariable:
        if (operands[2] == kWorkgroupStorage) total += known[operands[0]];
        break;
      default:
        break;
    }
  }
  return total;
}

std::string compiler_version() {
  const glslang::Version version = glslang::GetVersion();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." + std::to_string(version.patch) +
         " revision 1";
}

bool compiler_has_cooperative_matrices() { return compiler_at_least(13, 0); }

bool compiler_has_bfloat16() { return compiler_at_least(15, 3); }

}  // namespace torch_vk::runtime
