// What the Python package calls, as operators under `torch.ops.torch_vk`: the library has no Python ABI.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "backend/device.h"
#include "backend/generator.h"
#include "backend/stream.h"
#include "runtime/counters.h"

namespace torch_vk {
namespace {

c10::DeviceIndex to_index(int64_t device) {
  TORCH_CHECK(device < kMaxDevices, "There is no device vk:", device);
  return static_cast<c10::DeviceIndex>(std::max<int64_t>(device, -1));
}

c10::Dict<std::string, int64_t> stats() {
  const runtime::Counters& counters = runtime::counters;
  c10::Dict<std::string, int64_t> values;
  values.insert("dispatches", counters.dispatches.value());
  values.insert("barriers", counters.barriers.value());
  values.insert("submits", counters.submits.value());
  values.insert("compiles", counters.compiles.value());
  values.insert("fallbacks", counters.fallbacks.value());
  values.insert("bytes_to_device", counters.bytes_to_device.value());
  values.insert("bytes_to_host", counters.bytes_to_host.value());
  return values;
}

// Python implements this operator as an empty function. Entering the interpreter runs its signal
// handlers, and PyTorch carries a KeyboardInterrupt back out through the wait.
void poll_interrupt() {
  static const auto poll = c10::Dispatcher::singleton().findSchemaOrThrow("torch_vk::poll_interrupt", "");
  c10::Stack nothing;
  if (poll.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) poll.callBoxed(nothing);
}

// Lets the devices finish, so that no driver is unloaded under running work.
void finish() {
  for (c10::DeviceIndex index = 0; index < kMaxDevices && !in_bad_fork(); ++index) {
    if (runtime::Device* device = device_if_open(index)) device->synchronize();
  }
}

}  // namespace

TORCH_LIBRARY(torch_vk, m) {
  runtime::set_interrupt_poll(poll_interrupt);
  m.def("poll_interrupt() -> ()");
  m.def("device_count", [] { return int64_t{device_count()}; });
  m.def("current_device", [] { return int64_t{current_device()}; });
  m.def("synchronize", [](int64_t device) { synchronize_device(to_index(device)); });
  m.def("default_generator", [](int64_t device) { return std::optional(default_generator(to_index(device))); });
  m.def("has_float64", [] { return open_device(current_device()).capabilities().float64; });
  m.def("in_bad_fork", in_bad_fork);
  m.def("stats", stats);
  m.def("finish", finish);
}

}  // namespace torch_vk
