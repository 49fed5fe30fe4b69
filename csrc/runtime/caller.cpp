#include "runtime/caller.h"

namespace torch_vk::runtime {

const std::shared_ptr<Caller>& this_thread_caller() {
  struct Lifetime {
    ~Lifetime() { caller->ended = true; }

    std::shared_ptr<Caller> caller = std::make_shared<Caller>();
  };
  thread_local const Lifetime lifetime;
  return lifetime.caller;
}

}  // namespace torch_vk::runtime
