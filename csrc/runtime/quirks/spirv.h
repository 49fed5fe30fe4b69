// What the ways around a driver's faults need to rewrite a SPIR-V module.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace torch_vk::runtime::spirv {

constexpr uint32_t kOpName = 5, kOpExtInstImport = 11, kOpExtInst = 12, kOpTypeInt = 21, kOpTypeFloat = 22,
                   kOpTypeVector = 23, kOpLoad = 61, kOpDecorate = 71, kOpCompositeConstruct = 80, kOpSConvert = 114,
                   kOpFConvert = 115, kOpFNegate = 127, kOpIAdd = 128, kOpFAdd = 129, kOpISub = 130, kOpFSub = 131,
                   kOpIMul = 132, kOpFMul = 133, kOpUDiv = 134, kOpFDiv = 136, kOpSMod = 139, kOpBitwiseOr = 197,
                   kOpBitwiseXor = 198, kOpBitwiseAnd = 199;

using Words = std::span<const uint32_t>;

inline std::string_view text_at(const uint32_t& word) { return reinterpret_cast<const char*>(&word); }

struct Writer {
  void copy(Words instruction) { words.insert(words.end(), instruction.begin(), instruction.end()); }

  // Returns the id of the result, which is a new one unless it is given.
  uint32_t emit(uint32_t opcode, uint32_t type, const std::vector<uint32_t>& operands, uint32_t result = 0) {
    constexpr size_t kIdBound = 3;
    if (result == 0) result = words[kIdBound]++;
    words.insert(words.end(), {static_cast<uint32_t>(3 + operands.size()) << 16 | opcode, type, result});
    copy(operands);
    return result;
  }

  std::vector<uint32_t> words;
};

// Calls `visit(writer, opcode, words)` for each instruction in turn, and replaces the module with what that writes.
void rewrite(std::vector<uint32_t>& module, auto visit) {
  constexpr size_t kHeaderWords = 5;
  const Words words(module);
  Writer writer;
  writer.copy(words.first(kHeaderWords));
  for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
    visit(writer, words[at] & 0xffff, words.subspan(at, words[at] >> 16));
  }
  module = std::move(writer.words);
}

}  // namespace torch_vk::runtime::spirv
