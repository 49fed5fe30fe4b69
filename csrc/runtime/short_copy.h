// A kernel that copies a few bytes. Beside other kernels it takes less time than a transfer command: 3 µs of the 28
// that reading a number back takes on an H100.
#pragma once

#include <memory>

#include "runtime/address.h"
#include "runtime/pipeline.h"

namespace torch_vk::runtime {

struct ShortCopy {
  static constexpr uint32_t kMaxBytes = 64;

  static std::unique_ptr<Pipeline> compile(Device& device);

  Address target;
  Address source;
  uint64_t bytes;
};

}  // namespace torch_vk::runtime
