#include "kernels/launch/subgroups.h"

#include <algorithm>
#include <limits>

#include "kernels/launch/shader_files.h"

namespace torch_vk::kernels {
namespace {

constexpr uint32_t kWidest = 32;
// No group consists of subgroups this large, so the shader gets no subgroup operations and the pipeline names no size.
constexpr uint32_t kAnySize = std::numeric_limits<uint32_t>::max();

bool mentions_subgroups(std::string_view text);

bool file_mentions_subgroups(std::string_view name) {
  const auto found = std::ranges::find(shader_files(), name, &ShaderFile::name);
  return found != shader_files().end() && mentions_subgroups(found->text);
}

// GLSL has no way to depend on a subgroup, or to declare a cooperative matrix, without that word.
bool mentions_subgroups(std::string_view text) {
  constexpr std::string_view kInclude = "#include \"";
  if (text.find("ubgroup") != text.npos || text.find("SUBGROUP") != text.npos) return true;
  for (size_t at = text.find(kInclude); at != text.npos; at = text.find(kInclude, at)) {
    at += kInclude.size();
    if (file_mentions_subgroups(text.substr(at, text.find('"', at) - at))) return true;
  }
  return false;
}

}  // namespace

uint32_t subgroup_size_within(const runtime::Capabilities& capabilities, int64_t registers) {
  uint32_t size = std::min(capabilities.max_subgroup_size, kWidest);
  while (size > capabilities.subgroup_size && capabilities.registers(size) < registers) size /= 2;
  return std::max(size, capabilities.subgroup_size);
}

Variant unpin_if_indifferent(Variant variant, const runtime::Capabilities& capabilities, std::string_view file,
                             std::string_view declarations) {
  const bool has_choice = variant.subgroup_size == 0 && capabilities.min_subgroup_size < capabilities.max_subgroup_size;
  if (has_choice && !file_mentions_subgroups(file) && !mentions_subgroups(declarations)) {
    variant.subgroup_size = kAnySize;
  }
  return variant;
}

}  // namespace torch_vk::kernels
