#include "kernels/tuning/notes.h"

#include <c10/util/StringUtil.h>

#include <set>

#include "kernels/launch/shader_files.h"
#include "kernels/tuning/features.h"
#include "runtime/compiler/compiler.h"
#include "runtime/compiler/disk_cache.h"
#include "runtime/environment.h"

namespace torch_vk::kernels::tuning {
namespace {

runtime::Note note(const runtime::Adapter& adapter, Topic topic) {
  constexpr std::array kExtensions{".tuning", ".verdicts", ".probe"};
  const std::vector<std::string> disabled = runtime::environment_list("TORCH_VK_DISABLE");
  // A driver's own variables can change what it offers.
  const runtime::Capabilities& offered = adapter.capabilities;
  return {runtime::DiskCache::default_folder(),
          c10::str(adapter.name, '\n', adapter.driver, '\n', adapter.vulkan_version, '\n', runtime::compiler_version(),
                   '\n', kernels_digest(), runtime::environment_text("TORCH_VK_SHADER_DIR"), '\n',
                   c10::Join(",", std::set(disabled.begin(), disabled.end())), '\n', features_of(offered), ' ',
                   offered.subgroup_size, ' ', offered.compute_units),
          kExtensions.at(static_cast<size_t>(topic))};
}

}  // namespace

std::optional<std::string> load_note(const runtime::Adapter& adapter, Topic topic) {
  return note(adapter, topic).load();
}

std::string store_note(const runtime::Adapter& adapter, Topic topic, const std::string& text) {
  return runtime::to_text(note(adapter, topic).store(text));
}

bool remove_note(const runtime::Adapter& adapter, Topic topic) { return note(adapter, topic).remove(); }

}  // namespace torch_vk::kernels::tuning
