#include "runtime/quirks/long_division.h"

#include <map>

#include "runtime/compiler/compiler.h"
#include "runtime/quirks/spirv.h"

namespace torch_vk::runtime {

std::string with_opaque_zero(std::string source) {
  // No dispatch has 2^31 groups.
  return with_directives(std::move(source), "\nint opaque_zero = int(gl_NumWorkGroups.z) >> 31;\n");
}

void separate_long_divisions(std::vector<uint32_t>& module) {
  using namespace spirv;
  struct WideType {
    uint32_t scalar;
    uint32_t count;
  };
  std::map<uint32_t, WideType> wide_types;
  uint32_t zero_variable = 0, int_type = 0;
  rewrite(module, [&](Writer& out, uint32_t opcode, Words words) {
    if (opcode == kOpName && text_at(words[2]) == "opaque_zero") zero_variable = words[1];
    if (opcode == kOpTypeInt && words[2] == 32 && words[3] == 1) int_type = words[1];
    if (opcode == kOpTypeInt && words[2] == 64) wide_types[words[1]] = {.scalar = words[1], .count = 1};
    if (opcode == kOpTypeVector && wide_types.contains(words[2])) {
      wide_types[words[1]] = {.scalar = words[2], .count = words[3]};
    }
    const bool divides = opcode >= kOpUDiv && opcode <= kOpSMod && opcode != kOpFDiv;
    if (!divides || !wide_types.contains(words[1])) return out.copy(words);

    const uint32_t type = words[1];
    const auto [scalar, count] = wide_types[type];
    const uint32_t result = out.emit(opcode, type, {words[3], words[4]});
    uint32_t zero = out.emit(kOpSConvert, scalar, {out.emit(kOpLoad, int_type, {zero_variable})});
    if (count > 1) zero = out.emit(kOpCompositeConstruct, type, std::vector(count, zero));
    out.emit(kOpBitwiseXor, type, {result, zero}, words[2]);
  });
}

}  // namespace torch_vk::runtime
