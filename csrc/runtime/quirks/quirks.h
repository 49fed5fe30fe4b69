// The hooks through which the runtime works around drivers' faults. Which driver has which is the table in quirks.cpp.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/handles.h"

namespace torch_vk::runtime {

// Takes away what the driver offers but gets wrong, and corrects what it misreports.
void hide_faulty_capabilities(const vk::raii::PhysicalDevice& device, Capabilities& capabilities);

// Whether sparse buffers work past the largest size that the driver names for a buffer.
bool understates_buffer_limit(const vk::raii::PhysicalDevice& device);

// What works around a fault for as long as a device is open. Most drivers need none of it.
struct DeviceQuirks {
  explicit DeviceQuirks(Device& device);

  std::unique_ptr<LoopGuard> loop_guard;
  ClockKeeper* clock_keeper = nullptr;
  bool frees_only_when_idle = false;
};

// What changes on a kernel's way from GLSL to a pipeline.
class PipelineQuirks {
 public:
  // `kernel_name` must outlive the pipeline.
  PipelineQuirks(const Device::Handles& handles, const std::string& kernel_name);
  PipelineQuirks(const PipelineQuirks&) = delete;

  std::string rewrite_source(std::string source) const;
  void rewrite_spirv(std::vector<uint32_t>& spirv) const;
  // Null if the rewritten source has no specialization constants.
  const vk::SpecializationInfo* specialization() const { return handles_.loop_guard ? &specialization_ : nullptr; }

 private:
  const Device::Handles& handles_;
  LoopGuard::Constants constants_;
  vk::SpecializationInfo specialization_;
};

}  // namespace torch_vk::runtime
