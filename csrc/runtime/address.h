// Device addresses, and the ranges of them that a command reads or writes.
#pragma once

#include <cstdint>

namespace torch_vk::runtime {

// A Vulkan buffer device address, as a shader dereferences it.
using Address = uint64_t;

struct Access {
  Address begin;
  Address end;
  bool writes;
};

}  // namespace torch_vk::runtime
