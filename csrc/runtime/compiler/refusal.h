// The error of a driver that cannot run a valid kernel.
#pragma once

#include "runtime/error.h"

namespace torch_vk::runtime {

// Nothing was recorded, so the caller may try another kernel.
struct KernelRefused : Error {
  using Error::Error;
};

}  // namespace torch_vk::runtime
