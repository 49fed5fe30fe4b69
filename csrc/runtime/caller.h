// The thread of the program for which work is launched. Kernels' errors and graphs' captures belong to one.
#pragma once

#include <atomic>
#include <memory>

namespace torch_vk::runtime {

struct Caller {
  std::atomic<bool> ended{false};
};

// It is marked as ended when this thread ends.
const std::shared_ptr<Caller>& this_thread_caller();

// A thread may work for another, as the autograd engine's do. Only the layer above can know, so it replaces this
// before any device is opened.
inline const std::shared_ptr<Caller>& (*current_caller)() = this_thread_caller;

}  // namespace torch_vk::runtime
