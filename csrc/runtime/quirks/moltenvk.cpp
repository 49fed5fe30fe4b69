#include "runtime/quirks/moltenvk.h"

#include <map>
#include <set>
#include <span>
#include <string_view>

#include "runtime/compiler/compiler.h"

namespace torch_vk::runtime {
namespace {

constexpr size_t kIdBound = 3, kHeaderWords = 5;
constexpr uint32_t kOpName = 5, kOpExtInstImport = 11, kOpExtInst = 12, kOpTypeFloat = 22, kOpTypeVector = 23,
                   kOpLoad = 61, kOpDecorate = 71, kOpCompositeConstruct = 80, kOpFConvert = 115, kOpFNegate = 127,
                   kOpFAdd = 129, kOpFSub = 131, kOpFMul = 133;
constexpr uint32_t kNoContraction = 42, kFma = 50;

std::string_view text_at(const uint32_t& word) { return reinterpret_cast<const char*>(&word); }

// Copies a module, one instruction at a time. All that it must know is declared before the first function.
class FmaRewriter {
 public:
  explicit FmaRewriter(std::span<const uint32_t> header) : rewritten_(header.begin(), header.end()) {}

  void add(std::span<const uint32_t> words) {
    const uint32_t opcode = words[0] & 0xffff;
    note(opcode, words);
    if ((opcode == kOpFAdd || opcode == kOpFSub || opcode == kOpFMul) && precise_.contains(words[2])) {
      add_fma(opcode, words[1], words[2], words[3], words[4]);
    } else {
      rewritten_.insert(rewritten_.end(), words.begin(), words.end());
    }
  }

  std::vector<uint32_t> finish() { return std::move(rewritten_); }

 private:
  struct Vector {
    uint32_t scalar_type;
    uint32_t count;
  };

  void note(uint32_t opcode, std::span<const uint32_t> words) {
    if (opcode == kOpExtInstImport && text_at(words[2]) == "GLSL.std.450") glsl_ = words[1];
    if (opcode == kOpName && text_at(words[2]) == "opaque_one") one_ = words[1];
    if (opcode == kOpName && text_at(words[2]) == "opaque_negative_zero") negative_zero_ = words[1];
    if (opcode == kOpDecorate && words[2] == kNoContraction) precise_.insert(words[1]);
    if (opcode == kOpTypeFloat && words[2] == 32) float_type_ = words[1];
    if (opcode == kOpTypeVector) vectors_[words[1]] = {.scalar_type = words[2], .count = words[3]};
  }

  uint32_t emit(uint32_t opcode, uint32_t type, const std::vector<uint32_t>& operands, uint32_t result = 0) {
    if (result == 0) result = rewritten_[kIdBound]++;
    rewritten_.insert(rewritten_.end(), {static_cast<uint32_t>(3 + operands.size()) << 16 | opcode, type, result});
    rewritten_.insert(rewritten_.end(), operands.begin(), operands.end());
    return result;
  }

  // The value of a float32 variable, as `type`.
  uint32_t load(uint32_t variable, uint32_t type) {
    const auto vector = vectors_.find(type);
    const uint32_t scalar_type = vector == vectors_.end() ? type : vector->second.scalar_type;
    uint32_t value = emit(kOpLoad, float_type_, {variable});
    if (scalar_type != float_type_) value = emit(kOpFConvert, scalar_type, {value});
    return scalar_type == type ? value : emit(kOpCompositeConstruct, type, std::vector(vector->second.count, value));
  }

  void add_fma(uint32_t opcode, uint32_t type, uint32_t result, uint32_t left, uint32_t right) {
    if (opcode == kOpFMul) {
      emit(kOpExtInst, type, {glsl_, kFma, left, right, load(negative_zero_, type)}, result);
    } else {
      const uint32_t one = load(one_, type);
      emit(kOpExtInst, type, {glsl_, kFma, opcode == kOpFAdd ? one : emit(kOpFNegate, type, {one}), right, left},
           result);
    }
  }

  std::vector<uint32_t> rewritten_;
  uint32_t glsl_ = 0;
  uint32_t float_type_ = 0;
  uint32_t one_ = 0;
  uint32_t negative_zero_ = 0;
  std::set<uint32_t> precise_;
  std::map<uint32_t, Vector> vectors_;
};

}  // namespace

std::string with_opaque_identities(std::string source) {
  // No dispatch has 2^31 groups.
  return with_directives(std::move(source), R"(
float opaque_one = uintBitsToFloat(0x3f800000u | gl_NumWorkGroups.z >> 31);
float opaque_negative_zero = uintBitsToFloat(0x80000000u | gl_NumWorkGroups.z >> 31);
)");
}

void precise_arithmetic_as_fma(std::vector<uint32_t>& spirv) {
  const std::span<const uint32_t> words(spirv);
  FmaRewriter rewriter(words.first(kHeaderWords));
  for (size_t at = kHeaderWords; at < words.size(); at += words[at] >> 16) {
    rewriter.add(words.subspan(at, words[at] >> 16));
  }
  spirv = rewriter.finish();
}

IdleQueues::IdleQueues(Device::Handles& handles) {
  for (std::deque<Queue>* queues : {&handles.queues, &handles.copy_queues}) {
    for (Queue& queue : *queues) locks_.emplace_back(queue.mutex);
  }
  // Destructors call this. A device that is lost has no work left, and its next use says so.
  handles.device.getDispatcher()->vkDeviceWaitIdle(static_cast<VkDevice>(*handles.device));
}

}  // namespace torch_vk::runtime
