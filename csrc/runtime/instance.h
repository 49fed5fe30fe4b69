// Opens the Vulkan loader and lists the devices that its drivers offer.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "runtime/capabilities.h"

namespace torch_vk::runtime {

// In order of preference.
enum class AdapterKind : uint8_t { discrete, integrated, other, software };

// A physical device, described without opening it.
struct Adapter {
  struct Handle;

  std::string name;
  std::string driver;
  std::string vulkan_version;
  uint32_t vendor_id = 0;  // As on the PCI bus.
  AdapterKind kind = AdapterKind::other;
  size_t memory_bytes = 0;
  std::vector<std::string> missing_features;  // We can use the device only if this is empty.
  Capabilities capabilities;
  std::shared_ptr<const Handle> handle;
};

struct Instance {
  std::vector<Adapter> adapters;           // Every one, usable or not, the preferred first.
  std::string problem;                     // Why there is no adapter, where the loader or the set-up failed.
  std::string loader_version;              // Empty where there is no loader.
  std::vector<std::string> loader_errors;  // Such as a driver that is installed, but failed to load.
};

// Starts the drivers at the first call. Never throws: a failure is in `problem`.
const Instance& instance();

// Under TORCH_VK_VALIDATE=1, throws what the validation layer has reported since the last call.
void throw_validation_errors();

}  // namespace torch_vk::runtime
