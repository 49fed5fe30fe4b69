#include "runtime/quirks/loop_guard.h"

#include <atomic>
#include <cstddef>

#include "runtime/compiler/compiler.h"
#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

struct Record {
  const char* overrun_kernel = nullptr;
  uint32_t two = 2;  // In memory, so that no compiler unrolls the loop.
};

constexpr const char* kClosingLoop = R"(
#undef main
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(constant_id = 1000) const uint64_t loop_guard_record = 0ul;
layout(constant_id = 1001) const uint64_t loop_guard_kernel = 0ul;
layout(buffer_reference, std430, buffer_reference_align = 8) buffer LoopGuardRecord {
  uint64_t loop_guard_overrun;
  uint loop_guard_two;
};
void main() {
  guarded_main();
  uint64_t loop_guard_address = loop_guard_record;
  LoopGuardRecord loop_guard = LoopGuardRecord(loop_guard_address);
  uint loop_guard_count = 0;
  while (loop_guard_count < loop_guard.loop_guard_two) ++loop_guard_count;
  if (loop_guard_count != 2) loop_guard.loop_guard_overrun = loop_guard_kernel;
}
)";

}  // namespace

vk::SpecializationInfo LoopGuard::Constants::info() const {
  static constexpr std::array<vk::SpecializationMapEntry, 2> kEntries{
      {{.constantID = 1000, .offset = offsetof(Constants, record), .size = sizeof(record)},
       {.constantID = 1001, .offset = offsetof(Constants, kernel_name), .size = sizeof(kernel_name)}}};
  return {.mapEntryCount = kEntries.size(), .pMapEntries = kEntries.data(), .dataSize = sizeof(*this), .pData = this};
}

std::string LoopGuard::guarded(std::string source) {
  return with_directives(std::move(source), "#define main guarded_main\n") + kClosingLoop;
}

LoopGuard::LoopGuard(Allocator& host_memory) : record_(host_memory.allocate(sizeof(Record), nullptr)) {
  new (record_->mapped()) Record;
}

void LoopGuard::check() {
  const char* kernel = std::atomic_ref(reinterpret_cast<Record*>(record_->mapped())->overrun_kernel).exchange(nullptr);
  if (kernel == nullptr) return;
  throw Error(std::string("The result of kernel ") + kernel +
              " is wrong, because this version of lavapipe ends a thread's loops after 65,535 iterations. Install "
              "Mesa 26 or newer, such as conda-forge's mesa-lavapipe, or split the tensor.");
}

}  // namespace torch_vk::runtime
