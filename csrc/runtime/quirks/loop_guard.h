// Old versions of lavapipe give a thread 65,535 iterations for all its loops, and then end each after one, without a
// word. On them, every kernel closes with a loop of two. If that is cut short, the next wait raises.
#pragma once

#include <string>

#include "runtime/allocator.h"
#include "runtime/vulkan.h"

namespace torch_vk::runtime {

class LoopGuard {
 public:
  // The values of a guarded kernel's specialization constants.
  struct Constants {
    Address record;
    const char* kernel_name;

    vk::SpecializationInfo info() const;
  };

  static std::string guarded(std::string source);

  explicit LoopGuard(Allocator& host_memory);

  Constants constants(const std::string& kernel_name) const { return {record_->address(), kernel_name.c_str()}; }
  // Throws if a kernel has run out of iterations since the last call.
  void check();

 private:
  Allocation record_;
};

}  // namespace torch_vk::runtime
