#include "kernels/launch/offsets.h"

#include <charconv>

#include "runtime/environment.h"

namespace torch_vk::kernels {

int64_t index_limit() {
  static const int32_t limit = [] {
    const std::string text = runtime::environment_text("TORCH_VK_INDEX_LIMIT");
    int32_t value = std::numeric_limits<int32_t>::max();
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    TORCH_CHECK(text.empty() || (error == std::errc() && *end == '\0' && value > 0),
                "TORCH_VK_INDEX_LIMIT must be a number from 1 to 2147483647, but is \"", text, '"');
    return value;
  }();
  return limit;
}

}  // namespace torch_vk::kernels
