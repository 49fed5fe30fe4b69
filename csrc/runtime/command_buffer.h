// Records dispatches, copies and barriers for a queue.
#pragma once

#include <span>

#include "runtime/handles.h"
#include "runtime/work.h"

namespace torch_vk::runtime {

class CommandBuffer {
 public:
  CommandBuffer(const Device& device, const Queue& queue);

  // Forgets what it held, which must have finished running.
  void begin(vk::CommandBufferUsageFlags usage);
  void barrier();
  // `arguments` must fit the push constants, after the LaunchHeader. Returns how many dispatches the grid took.
  size_t dispatch(const Pipeline& pipeline, const GridPart& groups, std::span<const std::byte> arguments);
  void copy(Address target, Address source, size_t size);
  // Lets the host see what the commands wrote.
  void end();

  const vk::raii::CommandBuffer& handle() const { return commands_; }

 private:
  const Device& device_;
  const Queue& queue_;
  vk::raii::CommandPool pool_;
  vk::raii::CommandBuffer commands_;
  const Pipeline* bound_ = nullptr;
};

}  // namespace torch_vk::runtime
