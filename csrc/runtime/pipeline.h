// One variant of a kernel, compiled for one device.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

namespace torch_vk::runtime {

class Device;

// Every shader's push constants open with this header, and its arguments follow.
struct LaunchHeader {
  // Added to gl_WorkGroupID: a grid past the device's limits takes several dispatches.
  std::array<uint32_t, 3> first_group;
  uint32_t unused;
};

class Pipeline {
 public:
  struct Handle;

  // `subgroup_size` and `argument_bytes` must be what `source` declares; zero leaves the first to the driver. Goes
  // through the disk cache.
  Pipeline(Device& device, std::string_view name, const std::string& source, uint32_t subgroup_size,
           size_t argument_bytes);
  ~Pipeline();

  const std::string& name() const { return name_; }
  const Handle& handle() const { return *handle_; }

 private:
  const std::string& name_;  // Interned, since profiles keep it.
  std::unique_ptr<Handle> handle_;
};

}  // namespace torch_vk::runtime
