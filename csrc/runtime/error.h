// The exceptions that the runtime throws.
#pragma once

#include <stdexcept>

namespace torch_vk::runtime {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct DeviceLost : Error {
  using Error::Error;
};

struct OutOfMemory : Error {
  using Error::Error;
};

}  // namespace torch_vk::runtime
