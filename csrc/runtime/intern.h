// Text that outlives its kernel: a name in a profile, or a message that a kernel reports by its address.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace torch_vk::runtime {

// A copy that lives as long as the process. Equal texts share one.
inline const std::string& intern(std::string_view text) {
  static std::mutex mutex;
  static auto* const texts = new std::set<std::string, std::less<>>;
  const std::scoped_lock lock(mutex);
  const auto found = texts->find(text);
  return *(found != texts->end() ? found : texts->emplace(text).first);
}

}  // namespace torch_vk::runtime
