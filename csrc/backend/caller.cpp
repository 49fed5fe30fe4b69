// Tells the runtime for which thread the autograd engine's threads work: the one that called backward().
#include "runtime/caller.h"

#include <ATen/ThreadLocalPythonObjects.h>
#include <torch/csrc/autograd/graph_task.h>

namespace torch_vk {
namespace {

using at::impl::ThreadLocalPythonObjects;

// Of the thread-local state that the engine hands to its threads, only this table is open to others.
struct CallerEntry : c10::SafePyObject {
  CallerEntry() : SafePyObject(nullptr, nullptr) {}

  std::shared_ptr<runtime::Caller> caller = runtime::this_thread_caller();
};

const std::shared_ptr<runtime::Caller>& caller_behind_autograd() {
  static const auto& key = *new std::string("torch_vk");
  thread_local bool entered = false;
  if (torch::autograd::get_current_graph_task_id() < 0) {
    if (!std::exchange(entered, true)) ThreadLocalPythonObjects::set(key, std::make_shared<CallerEntry>());
    return runtime::this_thread_caller();
  }
  if (ThreadLocalPythonObjects::contains(key)) {
    return static_cast<const CallerEntry&>(*ThreadLocalPythonObjects::get(key)).caller;
  }
  // The caller had not used the device before. As one that has ended, its errors go to the next thread that waits.
  static const auto& unknown = *new std::shared_ptr<runtime::Caller>(new runtime::Caller{.ended = true});
  return unknown;
}

[[maybe_unused]] const bool registered = (runtime::current_caller = caller_behind_autograd) != nullptr;

}  // namespace
}  // namespace torch_vk
