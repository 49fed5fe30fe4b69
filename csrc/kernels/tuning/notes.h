// Keeps text about a device on disk. A note is found only under the driver, the kernels and the TORCH_VK_DISABLE that
// it was written under, and only while it is whole.
#pragma once

#include <optional>
#include <string>

#include "runtime/instance.h"

namespace torch_vk::kernels::tuning {

enum class Topic : uint8_t { table, verdicts, folder };

std::optional<std::string> load_note(const runtime::Adapter& adapter, Topic topic);
// Replaces the note in one step, and returns its path. Throws, saying what to do, if it cannot.
std::string store_note(const runtime::Adapter& adapter, Topic topic, const std::string& text);
// Whether there was one. Throws if it stays.
bool remove_note(const runtime::Adapter& adapter, Topic topic);

}  // namespace torch_vk::kernels::tuning
