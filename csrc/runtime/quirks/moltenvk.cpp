#include "runtime/quirks/moltenvk.h"

#include <map>
#include <set>

#include "runtime/compiler/compiler.h"
#include "runtime/quirks/spirv.h"

namespace torch_vk::runtime {
namespace {

using namespace spirv;

constexpr uint32_t kNoContraction = 42, kFma = 50;

// Copies a module, one instruction at a time. All that it must know is declared before the first function.
class FmaRewriter {
 public:
  void add(Writer& out, uint32_t opcode, Words words) {
    note(opcode, words);
    if ((opcode == kOpFAdd || opcode == kOpFSub || opcode == kOpFMul) && precise_.contains(words[2])) {
      add_fma(out, opcode, words[1], words[2], words[3], words[4]);
    } else {
      out.copy(words);
    }
  }

 private:
  struct Vector {
    uint32_t scalar_type;
    uint32_t count;
  };

  void note(uint32_t opcode, Words words) {
    if (opcode == kOpExtInstImport && text_at(words[2]) == "GLSL.std.450") glsl_ = words[1];
    if (opcode == kOpName && text_at(words[2]) == "opaque_one") one_ = words[1];
    if (opcode == kOpName && text_at(words[2]) == "opaque_negative_zero") negative_zero_ = words[1];
    if (opcode == kOpDecorate && words[2] == kNoContraction) precise_.insert(words[1]);
    if (opcode == kOpTypeFloat && words[2] == 32) float_type_ = words[1];
    if (opcode == kOpTypeVector) vectors_[words[1]] = {.scalar_type = words[2], .count = words[3]};
  }

  // The value of a float32 variable, as `type`.
  uint32_t load(Writer& out, uint32_t variable, uint32_t type) {
    const auto vector = vectors_.find(type);
    const uint32_t scalar_type = vector == vectors_.end() ? type : vector->second.scalar_type;
    uint32_t value = out.emit(kOpLoad, float_type_, {variable});
    if (scalar_type != float_type_) value = out.emit(kOpFConvert, scalar_type, {value});
    return scalar_type == type ? value
                               : out.emit(kOpCompositeConstruct, type, std::vector(vector->second.count, value));
  }

  void add_fma(Writer& out, uint32_t opcode, uint32_t type, uint32_t result, uint32_t left, uint32_t right) {
    if (opcode == kOpFMul) {
      out.emit(kOpExtInst, type, {glsl_, kFma, left, right, load(out, negative_zero_, type)}, result);
    } else {
      const uint32_t one = load(out, one_, type);
      out.emit(kOpExtInst, type,
               {glsl_, kFma, opcode == kOpFAdd ? one : out.emit(kOpFNegate, type, {one}), right, left}, result);
    }
  }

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

void precise_arithmetic_as_fma(std::vector<uint32_t>& module) {
  FmaRewriter rewriter;
  rewrite(module, [&](Writer& out, uint32_t opcode, Words words) { rewriter.add(out, opcode, words); });
}

IdleQueues::IdleQueues(Device::Handles& handles) {
  for (std::deque<Queue>* queues : {&handles.queues, &handles.copy_queues}) {
    for (Queue& queue : *queues) locks_.emplace_back(queue.mutex);
  }
  // Destructors call this. A device that is lost has no work left, and its next use says so.
  handles.device.getDispatcher()->vkDeviceWaitIdle(static_cast<VkDevice>(*handles.device));
}

}  // namespace torch_vk::runtime
