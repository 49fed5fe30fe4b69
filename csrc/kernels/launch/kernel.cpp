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
                                          bool skippable, runtime::Build when, StandIn stand_in) const {
  size_t hash = variant.threads;
  for (const Define& define : variant.defines) hash = c10::hash_combine(hash, define.value);
  const runtime::Pipeline* pipeline = find(hash, device.capabilities(), variant, argument_bytes, skippable);
  if (pipeline != nullptr && pipeline->is_ready()) [[likely]]
    return *pipeline;

  if (tuning::awaits_refusal(static_cast<bool>(stand_in))) when = runtime::Build::now;
  if (pipeline != nullptr) {
    pipeline->check(when);
    return *pipeline;
  }
  // No lock is held while compiling, so two threads may both compile. That costs time only.
  const auto compile = [&] {
    const runtime::Capabilities& capabilities = device.capabilities();
    const bool pushed = fits_push_constants(capabilities, with_verdict(argument_bytes, skippable));
    const auto source_of = [&](const Variant& wanted) {
      TORCH_INTERNAL_ASSERT(wanted.threads <= capabilities.max_threads, name_, " asks for too many threads");
      const Variant chosen = unpin_if_indifferent(wanted, capabilities, file_, declarations_);
      const ShaderTemplate shader{.name = name_,
                                  .file = file_,
                                  .declarations = declarations_,
                                  .arguments_in_memory = !pushed,
                                  .skippable = skippable};
      return runtime::Source{.text = shader_source(shader, chosen, capabilities, device.adapter()),
                             .subgroup_size = subgroup_size_for(capabilities, chosen.threads, chosen.subgroup_size)};
    };
    pipeline = new runtime::Pipeline(device, name_, source_of(variant),
                                     with_verdict(pushed ? argument_bytes : sizeof(runtime::Address), skippable), when,
                                     stand_in ? std::optional(source_of(stand_in())) : std::nullopt);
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
