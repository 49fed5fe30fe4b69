#include "runtime/quirks/wide_lavapipe.h"

#include <set>

#include "runtime/compiler/compiler.h"
#include "runtime/quirks/spirv.h"

namespace torch_vk::runtime {

std::string without_faulty_builtins(std::string source) {
  return with_directives(std::move(source), R"(
#define packUint2x32(words) (uint64_t((words).x) + (uint64_t((words).y) << 32))
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : enable
float mended_floor(float x) { return trunc(x) > x ? trunc(x) - 1 : trunc(x); }
float mended_ceil(float x) { return trunc(x) < x ? trunc(x) + 1 : trunc(x); }
float mended_roundEven(float x) {
  const float whole = trunc(x), rest = abs(x - whole);
  const bool odd = 2 * trunc(whole / 2) != whole;
  return rest > 0.5 || (rest == 0.5 && odd) ? whole + sign(x) : whole;
}
#define FOR_VECTORS(f, V2, V3, V4) \
  V2 f(V2 x) { return V2(f(x.x), f(x.y)); } \
  V3 f(V3 x) { return V3(f(x.xy), f(x.z)); } \
  V4 f(V4 x) { return V4(f(x.xy), f(x.zw)); }
#define FOR_OTHER_TYPES(f) \
  float16_t f(float16_t x) { return float16_t(f(float(x))); } \
  FOR_VECTORS(f, vec2, vec3, vec4) FOR_VECTORS(f, f16vec2, f16vec3, f16vec4)
FOR_OTHER_TYPES(mended_floor) FOR_OTHER_TYPES(mended_ceil) FOR_OTHER_TYPES(mended_roundEven)
#undef FOR_VECTORS
#undef FOR_OTHER_TYPES
#define floor mended_floor
#define ceil mended_ceil
#define roundEven mended_roundEven
)");
}

void hide_bitwise_constants(std::vector<uint32_t>& module) {
  using namespace spirv;
  std::set<uint32_t> wide_types;
  rewrite(module, [&](Writer& out, uint32_t opcode, Words words) {
    if (opcode == kOpTypeInt && words[2] == 64) wide_types.insert(words[1]);
    if (opcode < kOpBitwiseOr || opcode > kOpBitwiseAnd || !wide_types.contains(words[1])) return out.copy(words);
    const auto emit = [&](uint32_t operation, uint32_t left, uint32_t right) {
      return out.emit(operation, words[1], {left, right});
    };
    const uint32_t a = words[3], b = words[4];
    const uint32_t zero = emit(kOpISub, emit(kOpIMul, emit(kOpIAdd, a, b), emit(kOpISub, a, b)),
                               emit(kOpISub, emit(kOpIMul, a, a), emit(kOpIMul, b, b)));
    out.emit(opcode, words[1], {emit(kOpIAdd, a, zero), emit(kOpIAdd, b, zero)}, words[2]);
  });
}

}  // namespace torch_vk::runtime
