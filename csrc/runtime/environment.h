// Reads the environment variables that configure the runtime.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include "runtime/platform.h"

namespace torch_vk::runtime {

inline bool environment_flag(const char* name) {
  const std::string value = environment_text(name);
  return !value.empty() && value != "0";
}

// The items of a comma-separated variable, without surrounding spaces.
inline std::vector<std::string> environment_list(const char* name) {
  std::vector<std::string> items;
  std::istringstream text(environment_text(name));
  for (std::string item; std::getline(text >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(' ') + 1);
    if (!item.empty()) items.push_back(item);
  }
  return items;
}

}  // namespace torch_vk::runtime
