// One variant of a kernel, compiled for one device.
#pragma once

#include <array>
#include <atomic>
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

// When the driver builds a pipeline that is not in the disk cache, which takes it a tenth of a second or more.
enum class Build : uint8_t {
  now,
  // On another thread, so that a program's kernels are built side by side. Nobody can then take another kernel if the
  // driver refuses this one, and the device is lost. Later processes build that kernel `now`.
  in_background,
};

// Must come before the process ends.
void finish_background_builds();

class Pipeline {
 public:
  struct Handle;

  // `subgroup_size` and `argument_bytes` must be what `source` declares; zero leaves the first to the driver. Goes
  // through the disk cache.
  Pipeline(Device& device, std::string_view name, const std::string& source, uint32_t subgroup_size,
           size_t argument_bytes, Build when = Build::now);
  ~Pipeline();

  const std::string& name() const { return name_; }
  // Whether `handle` would return without waiting.
  bool is_built() const { return built_.load(std::memory_order_acquire); }
  const Handle& handle() const;

 private:
  struct Builder;

  const std::string& name_;  // Interned, since profiles keep it.
  std::unique_ptr<Handle> handle_;
  std::atomic<bool> built_{false};
  std::unique_ptr<Builder> builder_;  // Of a build in the background.
};

}  // namespace torch_vk::runtime
