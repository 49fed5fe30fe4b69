// The bindings behind `torch.vk`.
#include "backend/bindings.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/custom_class.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/fallback.h"
#include "backend/findings.h"
#include "backend/generator.h"
#include "backend/graph.h"
#include "backend/stream.h"
#include "runtime/compiler/disk_cache.h"
#include "runtime/counters.h"
#include "runtime/error.h"
#include "runtime/late_errors/kernel_errors.h"
#include "runtime/pipeline.h"
#include "runtime/platform.h"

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

// The loader's version, why no device is usable, and the loader's errors.
std::tuple<std::string, std::string, std::vector<std::string>> describe_loader() {
  const runtime::Instance& instance = runtime::instance();
  return {instance.loader_version, device_count() == 0 ? why_no_device() : "", instance.loader_errors};
}

// Those that its kernels see, or will see once it is opened.
Capabilities capabilities_of(const runtime::Adapter& adapter) {
  const Capabilities* in_use = nullptr;
  for_each_open_device([&](runtime::Device& device) {
    if (&device.adapter() == &adapter) in_use = &device.capabilities();
  });
  if (in_use != nullptr) return *in_use;
  Capabilities capabilities = adapter.capabilities;
  apply_findings(adapter, capabilities);
  return capabilities;
}

// Texts, numbers and missing features, the first two by their names in `DeviceProperties`.
std::tuple<c10::Dict<std::string, std::string>, c10::Dict<std::string, int64_t>, std::vector<std::string>>
describe_adapter(int64_t index) {
  constexpr std::array kKinds{"discrete", "integrated", "other", "software"};
  const runtime::Adapter& adapter = runtime::instance().adapters.at(index);
  const Capabilities capabilities = capabilities_of(adapter);
  c10::Dict<std::string, std::string> texts;
  texts.insert("name", adapter.name);
  texts.insert("kind", kKinds.at(static_cast<size_t>(adapter.kind)));
  texts.insert("driver", adapter.driver);
  texts.insert("vulkan_version", adapter.vulkan_version);
  c10::Dict<std::string, int64_t> numbers;
  const auto add = [&](const char* name, auto number) { numbers.insert(name, static_cast<int64_t>(number)); };
  add("vendor_id", adapter.vendor_id);
  add("total_memory", adapter.memory_bytes);
  add("largest_allocation", capabilities.largest_allocation);
  add("multi_processor_count", capabilities.compute_units);
  add("subgroup_size", capabilities.subgroup_size);
  add("registers_per_thread", capabilities.registers());
  add("max_threads_per_group", capabilities.max_threads);
  add("shared_memory_per_group", capabilities.shared_memory_bytes);
  add("has_float64", capabilities.float64);
  add("has_float16", capabilities.float16);
  add("has_float16_matrices", bool(capabilities.float16_matrix));
  add("has_bfloat16_matrices", bool(capabilities.bfloat16_matrix));
  add("has_float_atomics", capabilities.float_atomics);
  add("has_int64_atomics", capabilities.int64_atomics);
  add("has_unified_memory", capabilities.unified_memory);
  return {texts, numbers, adapter.missing_features};
}

// The adapter's number, as TORCH_VK_VISIBLE_DEVICES counts.
int64_t adapter_of(int64_t device) {
  return visible_adapters()[resolve_device(to_index(device))] - runtime::instance().adapters.data();
}

// Calls, nanoseconds and bytes copied, by operator.
c10::Dict<std::string, c10::List<int64_t>> fallback_stats() {
  c10::Dict<std::string, c10::List<int64_t>> values;
  for (const auto& [name, cost] : fallback_costs()) {
    values.insert(name, c10::List<int64_t>({cost.calls, cost.nanoseconds, cost.bytes_copied}));
  }
  return values;
}

// Gives the current device's seed to every other. Counting the devices would start the drivers.
void share_seed() {
  const uint64_t seed = default_generator(current_device()).current_seed();
  for (c10::DeviceIndex index = 0; index < kMaxDevices; ++index) {
    at::Generator generator = default_generator(index);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  }
}

// Python implements this operator as an empty function. Entering the interpreter runs its signal
// handlers, and PyTorch carries a KeyboardInterrupt back out through the wait.
void poll_interrupt() {
  static const auto poll = c10::Dispatcher::singleton().findSchemaOrThrow("torch_vk::poll_interrupt", "");
  c10::Stack nothing;
  if (poll.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) poll.callBoxed(nothing);
}

// Python has fixed the exit status before it runs its exit handlers. This one runs after the interpreter has ended.
void exit_as_failed() {
  std::fflush(nullptr);
  std::_Exit(EXIT_FAILURE);
}

// Lets the devices finish, so that no driver is unloaded under running work. Returns the errors that nobody has seen,
// and makes the process fail if there are any.
std::vector<std::string> finish() {
  std::vector<std::string> unseen;
  for_each_open_device([&](runtime::Device& device) {
    runtime::finish_background_builds();
    try {
      device.synchronize();
      while (const auto report = device.errors().take_any()) unseen.push_back(report->error.describe());
    } catch (const runtime::DeviceLost&) {
      return;  // It runs nothing any more.
    }
  });
  if (!unseen.empty()) std::atexit(exit_as_failed);
  return unseen;
}

using PoolId = std::tuple<int64_t, int64_t>;

struct GraphHolder : torch::CustomClassHolder {
  using Self = const c10::intrusive_ptr<GraphHolder>&;

  Graph graph;
};

void define_graph(torch::Library& library) {
  using Self = GraphHolder::Self;
  library.class_<GraphHolder>("Graph")
      .def(torch::init())
      .def("capture_begin",
           [](Self self, PoolId pool) { self->graph.capture_begin({std::get<0>(pool), std::get<1>(pool)}); })
      .def("capture_end", [](Self self) { self->graph.capture_end(); })
      .def("replay", [](Self self) { self->graph.replay(); })
      .def("reset", [](Self self) { self->graph.reset(); })
      .def("pool", [](Self self) { return PoolId(self->graph.pool()); })
      .def("dump", [](Self self, const std::string& path) { self->graph.dump(path); });
}

}  // namespace

TORCH_LIBRARY(torch_vk, m) {
  const auto def = [&](const char* name, auto function) { define_binding(m, name, function); };
  m.def("poll_interrupt() -> ()");
  hide_from_modes(m, "poll_interrupt");
  m.def("undo_steps(int[] first_skipped) -> ()");
  hide_from_modes(m, "undo_steps");
  runtime::set_interrupt_poll(poll_interrupt);

  def("device_count", [] { return int64_t{device_count()}; });
  def("current_device", [] { return int64_t{current_device()}; });
  def("is_initialized", [] { return device_allocator().initialized(); });
  def("in_bad_fork", in_bad_fork);
  def("synchronize", [](int64_t device) { synchronize_device(to_index(device)); });
  def("has_float64", [] { return open_device(current_device()).capabilities().float64; });
  def("raise_pending_errors", raise_pending_errors);
  def("capture_stream_id", [](int64_t device) { return int64_t{capture_stream(to_index(device)).id()}; });
  def("stats", stats);
  def("finish", finish);

  def("describe_loader", describe_loader);
  def("describe_adapter", describe_adapter);
  def("adapter_count", [] { return int64_t{std::ssize(runtime::instance().adapters)}; });
  def("adapter_of", adapter_of);
  def("cache_folder", [] { return runtime::to_text(runtime::DiskCache::default_folder()); });

  def("set_memory_limit", [](int64_t device, int64_t bytes) {
    open_device(to_index(device)).memory().set_limit(static_cast<size_t>(bytes));
  });

  def("default_generator", [](int64_t device) { return std::optional(default_generator(to_index(device))); });
  def("share_seed", share_seed);

  define_graph(m);
  def("new_pool_id", [] { return PoolId(new_pool_id()); });
  def("is_current_stream_capturing", [] { return is_current_stream_capturing(current_device()); });

  def("fallback_enabled", fallback_enabled);
  def("set_fallback_enabled", set_fallback_enabled);
  def("fallback_stats", fallback_stats);
  def("reset_fallback_stats", reset_fallback_costs);
}

}  // namespace torch_vk
