#include "backend/autograd.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/library.h>

#include <thread>

#include "runtime/platform.h"

namespace torch_vk {
namespace {

using torch::autograd::Engine;
using torch::autograd::ReadyQueue;

// The engine has no public way to these.
struct EngineState : Engine {
  // It makes this pool as it starts, just before it counts the devices.
  static bool has_started() { return get_default_engine().*(&EngineState::thread_pool_shared_) != nullptr; }
  static auto& device_queues() { return get_default_engine().*(&EngineState::device_ready_queues_); }
};

std::atomic<bool> hiding{false};
std::atomic<bool> engine_has_counted{false};

// Not for use beside another accelerator: we will start the engine, whose count would start that one's driver.
void hide_devices_from_autograd() {
  engine_has_counted = EngineState::has_started();
  hiding = true;
}

// Starts the engine, or waits for the thread that is doing so. False in a fork where it refuses every backward().
bool start_engine() {
  try {
    Engine::get_default_engine().initialize_device_threads_pool();
  } catch (const c10::Error&) {
    return false;
  }
  engine_has_counted = true;
  return true;
}

}  // namespace

bool hide_devices_from_this_count() noexcept {
  return hiding && !engine_has_counted && EngineState::has_started() && !engine_has_counted.exchange(true);
}

void start_autograd_threads(c10::DeviceIndex device_count) {
  const bool engine_will_count = !hiding && !EngineState::has_started();
  if (engine_will_count || !start_engine()) return;

  // The engine reads its queues without a lock, but only for a device's nodes, and there can be none of ours yet.
  static Engine& engine = Engine::get_default_engine();
  for (auto& queues = EngineState::device_queues(); std::ssize(queues) < device_count;) {
    const int device = static_cast<int>(queues.size());
    std::thread(&Engine::thread_init, &engine, device, queues.emplace_back(std::make_shared<ReadyQueue>()), true)
        .detach();
    // A child has no such thread, and would wait ten seconds for it at exit.
    runtime::call_in_forked_children([] { engine.release_workers(); });
  }
}

TORCH_LIBRARY_FRAGMENT(torch_vk, m) { m.def("hide_devices_from_autograd", hide_devices_from_autograd); }

}  // namespace torch_vk
