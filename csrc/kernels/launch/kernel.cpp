#include "kernels/launch/kernel.h"

#include <c10/util/hash.h>

#include "backend/device.h"
#include "kernels/launch/shader_source.h"
#include "kernels/launch/subgroups.h"
#include "kernels/tuning/guard.h"

namespace torch_vk::kernels {
namespace {

// The decoder of a packed weight may read float16 whatever the kernel's dtypes.
bool brings_float16(const Define& define) {
  if (std::string_view(define.name) == "PACKED_WIDTH") return true;
  return define.is_dtype && c10::toRealValueType(static_cast<c10::ScalarType>(define.value)) == c10::kHalf;
}

}  // namespace

Kernel::Kernel(std::string name, std::string file, std::string declarations)
    : name_(std::move(name)), file_(std::move(file)), declarations_(std::move(declarations)) {}

const runtime::Pipeline* Kernel::find(size_t hash, const runtime::Capabilities& capabilities, const Variant& variant,
                                      size_t argument_bytes, bool skippable) const {
  const std::scoped_lock lock(mutex_);
  for (auto [entry, end] = compiled_.equal_range(hash); entry != end; ++entry) {
    const Compiled& compiled = entry->second;
    if (compiled.capabilities == &capabilities && compiled.argument_bytes == argument_bytes &&
        compiled.skippable == skippable && compiled.variant == variant) {
      return compiled.pipeline;
    }
  }
  return nullptr;
}

const runtime::Pipeline& Kernel::pipeline(runtime::Device& device, const Variant& variant, size_t argument_bytes,
                                          bool skippable, runtime::Build when) const {
  size_t hash = variant.threads;
  for (const Define& define : variant.defines) hash = c10::hash_combine(hash, define.value);
  const runtime::Pipeline* pipeline = find(hash, device.capabilities(), variant, argument_bytes, skippable);
  if (pipeline != nullptr) return *pipeline;

  if (tuning::awaits_refusal()) when = runtime::Build::now;
  // No lock is held while compiling, so two threads may both compile. That costs time only.
  const auto compile = [&] {
    const runtime::Capabilities& capabilities = device.capabilities();
    TORCH_INTERNAL_ASSERT(variant.threads <= capabilities.max_threads, name_, " asks for too many threads");
    const Variant chosen = unpin_if_indifferent(variant, capabilities, file_, declarations_);
    const bool pushed = fits_push_constants(capabilities, with_verdict(argument_bytes, skippable));
    const std::string source = shader_source({.name = name_,
                                              .file = file_,
                                              .declarations = declarations_,
                                              .arguments_in_memory = !pushed,
                                              .skippable = skippable},
                                             chosen, capabilities, device.adapter());
    pipeline = new runtime::Pipeline(device, name_, source,
                                     subgroup_size_for(capabilities, chosen.threads, chosen.subgroup_size),
                                     with_verdict(pushed ? argument_bytes : sizeof(runtime::Address), skippable), when);
    const std::scoped_lock lock(mutex_);
    compiled_.emplace(hash, Compiled{&capabilities, variant, argument_bytes, skippable, pipeline});
  };
  if (std::ranges::any_of(variant.defines, brings_float16)) {
    tuning::guarded({kVk, index_of(device)}, tuning::Check::conversion, c10::kHalf, compile);
  } else {
    compile();
  }
  return *pipeline;
}

void Kernel::free_pipelines() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [hash, compiled] : std::exchange(compiled_, {})) delete compiled.pipeline;
}

}  // namespace torch_vk::kernels
