// Tells Python whether the autograd engine has started. It counts the devices only once, at the first backward().
#include <torch/csrc/autograd/engine.h>
#include <torch/library.h>

namespace torch_vk {
namespace {

// The engine has no public way to ask, and makes this protected pool as it starts.
struct EngineState : torch::autograd::Engine {
  static bool has_started() { return get_default_engine().*(&EngineState::thread_pool_shared_) != nullptr; }
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) { m.def("autograd_has_started", EngineState::has_started); }

}  // namespace torch_vk
