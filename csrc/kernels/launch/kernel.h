// A GLSL template, and the variants of it that have been compiled.
#pragma once

#include <c10/core/ScalarType.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "runtime/device.h"
#include "runtime/pipeline.h"

namespace torch_vk::kernels {

// A template parameter, which the shader sees as a macro. `name` must outlive the kernel.
// Every distinct value is another compile, so never pass a size, a rank or a scalar's value.
struct Define {
  template <class Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number>
  Define(const char* name, Number number) : name(name), value(static_cast<int32_t>(number)) {}
  // Makes `name` the pointer type of a dtype; see lib/pointer.glsl.
  Define(const char* name, c10::ScalarType dtype) : name(name), value(static_cast<int32_t>(dtype)), is_dtype(true) {}

  bool operator==(const Define&) const = default;

  const char* name;
  int32_t value;
  bool is_dtype = false;
};

struct Variant {
  bool operator==(const Variant&) const = default;

  uint32_t threads;  // In one group, along one axis. The shader sees THREADS.
  c10::SmallVector<Define, 32> defines;
  uint32_t subgroup_size = 0;  // Within the device's range, or zero for its usual one.
};

// Gives a plainer variant that does the same with the same grid and arguments. It runs only where the driver refuses
// the first one in the background, for the dispatches that are recorded by then. Later ones throw `KernelRefused`.
using StandIn = c10::function_ref<Variant()>;

// What the shader sees as SUBGROUP_SIZE: zero, for no subgroup operations, unless the group consists of full subgroups.
inline uint32_t subgroup_size_for(const runtime::Capabilities& capabilities, uint32_t threads, uint32_t wanted = 0) {
  const uint32_t size = wanted != 0 ? wanted : capabilities.subgroup_size;
  return size != 0 && threads % size == 0 ? size : 0;
}

// Meant to be a static object beside its launcher.
class Kernel {
 public:
  // `file` is relative to csrc/kernels. `declarations` is GLSL to put before it, such as an operator's expression.
  Kernel(std::string name, std::string file, std::string declarations = {});

  const std::string& name() const { return name_; }

  // Compiles at the first call. Later calls build no string and allocate nothing.
  // A `skippable` pipeline takes one more address after its arguments, and does nothing if the word there is not zero.
  const runtime::Pipeline& pipeline(runtime::Device& device, const Variant& variant, size_t argument_bytes,
                                    bool skippable = false, runtime::Build when = runtime::Build::in_background,
                                    StandIn stand_in = {}) const;
  // The destructor does not: commands in flight may use a static kernel when the process exits.
  void free_pipelines();

 private:
  struct Compiled {
    const runtime::Capabilities* capabilities;  // Stands for the device too.
    Variant variant;
    size_t argument_bytes;
    bool skippable;
    const runtime::Pipeline* pipeline;
  };

  const runtime::Pipeline* find(size_t hash, const runtime::Capabilities& capabilities, const Variant& variant,
                                size_t argument_bytes, bool skippable) const;

  std::string name_;
  std::string file_;
  std::string declarations_;
  mutable std::mutex mutex_;
  mutable std::unordered_multimap<size_t, Compiled> compiled_;
};

// The push constants of a dispatch whose arguments take `bytes` there, with the address that makes it `skippable`.
constexpr size_t with_verdict(size_t bytes, bool skippable) {
  constexpr size_t kWord = sizeof(runtime::Address);
  return skippable ? (bytes + kWord - 1) / kWord * kWord + kWord : bytes;
}

// Arguments that do not fit travel through memory instead, which the shader does not notice.
inline bool fits_push_constants(const runtime::Capabilities& capabilities, size_t argument_bytes) {
  return sizeof(runtime::LaunchHeader) + argument_bytes <= capabilities.push_constant_bytes;
}

}  // namespace torch_vk::kernels
