// Device addresses, and the ranges of them that a command reads or writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace torch_vk::runtime {

// A Vulkan buffer device address, as a shader dereferences it.
using Address = uint64_t;

struct Access {
  Address begin;
  Address end;
  bool writes;
};

inline size_t total_bytes(std::span<const Access> accesses) {
  size_t bytes = 0;
  for (const Access& access : accesses) bytes += access.end - access.begin;
  return bytes;
}

}  // namespace torch_vk::runtime
