// Records dispatches, copies and barriers for a queue. A dispatch whose pipeline is still being built is put off, with
// all that follows it, so that the host can go on and find the next kernels to build.
#pragma once

#include <deque>
#include <functional>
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
  // Records what was put off. Without `wait` it stops at a pipeline that is not built, and then returns false.
  bool catch_up(bool wait);
  // Lets the host see what the commands wrote.
  void end();

  // To record more, catch up first.
  const vk::raii::CommandBuffer& handle() const { return commands_; }

 private:
  struct Postponed {
    const Pipeline* pipeline;
    std::function<void()> record;
  };

  template <class Record>
  void in_turn(const Pipeline* pipeline, const Record& record);

  const Device& device_;
  const Queue& queue_;
  vk::raii::CommandPool pool_;
  vk::raii::CommandBuffer commands_;
  const Pipeline* bound_ = nullptr;
  std::deque<Postponed> postponed_;
};

}  // namespace torch_vk::runtime
