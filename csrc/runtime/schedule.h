// Orders a known sequence of commands so that it needs the fewest barriers.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "runtime/address.h"

namespace torch_vk::runtime {

// Groups the commands, by their positions, into waves. The commands of a wave may all run at once, and each
// is in the first wave after those of the earlier commands that write what it uses or read what it writes.
std::vector<std::vector<size_t>> schedule(std::span<const std::span<const Access>> commands);

}  // namespace torch_vk::runtime
