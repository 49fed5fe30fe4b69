// One variant of a kernel, compiled for one device.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace torch_vk::runtime {

class Device;

// Every shader's push constants open with this header, and its arguments follow.
struct LaunchHeader {
  // Added to gl_WorkGroupID: a grid past the device's limits takes several dispatches.
  std::array<uint32_t, 3> first_group;
  uint32_t unused;
};

// When a pipeline that is not in the disk cache is built, which takes a tenth of a second or more.
enum class Build : uint8_t {
  now,
  // On another thread, so that a program's kernels are built side by side. If the driver refuses this one, its stand-in
  // runs instead, and without one the device is lost. Later processes build that kernel `now`.
  in_background,
};

// Must come before the process ends.
void finish_background_builds();

struct Source {
  std::string text;
  uint32_t subgroup_size = 0;  // What the text declares. Zero leaves it to the driver.
};

class Pipeline {
 public:
  struct Handle;

  // `argument_bytes` must be what the sources declare. Goes through the disk cache.
  Pipeline(Device& device, std::string_view name, const Source& source, size_t argument_bytes, Build when = Build::now,
           const std::optional<Source>& stand_in = std::nullopt);
  ~Pipeline();

  const std::string& name() const { return name_; }
  // Whether `handle` would return without waiting.
  bool is_built() const { return built_.load(std::memory_order_acquire); }
  const Handle& handle() const;
  // Whether it is built, and not from its stand-in.
  bool is_ready() const { return is_built() && refusal_.empty(); }
  // Throws `KernelRefused` if the driver has refused it. With `Build::now`, first waits to hear.
  void check(Build when) const;

 private:
  struct Builder;

  const std::string& name_;  // Interned, since profiles keep it.
  std::unique_ptr<Handle> handle_;
  std::atomic<bool> built_{false};
  std::string refusal_;               // Written before `built_`.
  std::unique_ptr<Builder> builder_;  // Of a build in the background.
};

}  // namespace torch_vk::runtime
