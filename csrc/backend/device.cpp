#include "backend/device.h"

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <algorithm>
#include <charconv>

#include "backend/autograd.h"
#include "backend/findings.h"
#include "runtime/environment.h"
#include "runtime/platform.h"

namespace torch_vk {
namespace {

using runtime::Adapter;
using runtime::AdapterKind;

struct Selection {
  std::vector<const Adapter*> adapters;
  std::string problem;  // Why there are none.
};

std::atomic<bool> bad_fork{false};
std::array<std::atomic<runtime::Device*>, kMaxDevices> open_devices{};
thread_local c10::DeviceIndex current = 0;

std::string why_unusable(const Adapter& adapter) {
  return adapter.name + " lacks " + c10::Join(", ", adapter.missing_features) +
         ". Install a newer driver, if there is one";
}

Selection select_named(const std::vector<Adapter>& adapters) {
  Selection selection{.problem = "TORCH_VK_VISIBLE_DEVICES names none"};
  for (const std::string& item : runtime::environment_list("TORCH_VK_VISIBLE_DEVICES")) {
    size_t index = adapters.size();
    const char* end = item.data() + item.size();
    if (std::from_chars(item.data(), end, index).ptr != end || index >= adapters.size()) {
      return {.problem = c10::str("TORCH_VK_VISIBLE_DEVICES names \"", item, "\", but the devices are numbered 0 to ",
                                  adapters.size() - 1)};
    }
    if (!adapters[index].missing_features.empty()) return {.problem = why_unusable(adapters[index])};
    selection.adapters.push_back(&adapters[index]);
  }
  return selection;
}

// A software driver is used only when there is nothing else.
Selection select_preferred(const std::vector<Adapter>& adapters) {
  Selection selection{.problem = why_unusable(adapters.front())};
  for (const Adapter& adapter : adapters) {
    const bool wanted = adapter.kind != AdapterKind::software || selection.adapters.empty();
    if (wanted && adapter.missing_features.empty()) selection.adapters.push_back(&adapter);
  }
  return selection;
}

Selection select() {
  runtime::call_in_forked_children([] { bad_fork = true; });
  const runtime::Instance& instance = runtime::instance();
  if (instance.adapters.empty()) return {.problem = instance.problem};
  const bool named = std::getenv("TORCH_VK_VISIBLE_DEVICES") != nullptr;
  Selection selection = named ? select_named(instance.adapters) : select_preferred(instance.adapters);
  selection.adapters.resize(std::min<size_t>(selection.adapters.size(), kMaxDevices));
  return selection;
}

const Selection& selection() {
  static const Selection chosen = select();
  return chosen;
}

}  // namespace

const std::vector<const Adapter*>& visible_adapters() noexcept { return selection().adapters; }

c10::DeviceIndex device_count() noexcept { return static_cast<c10::DeviceIndex>(visible_adapters().size()); }

const std::string& why_no_device() { return selection().problem; }

c10::DeviceIndex current_device() { return current; }

void set_current_device(c10::DeviceIndex index) { current = resolve_device(index); }

c10::DeviceIndex resolve_device(c10::DeviceIndex index) {
  if (index < 0) index = current;
  const c10::DeviceIndex count = device_count();
  TORCH_CHECK(count > 0, "There is no \"vk\" device: ", selection().problem,
              ". Run `python -m torch_vk` to see the drivers and what to install.");
  TORCH_CHECK(index < count, "There is no device vk:", +index, "; the last is vk:", count - 1);
  return index;
}

runtime::Device& open_device(c10::DeviceIndex index) {
  TORCH_CHECK(!in_bad_fork(), "A forked process cannot use \"vk\" once its parent has. ",
              "Use multiprocessing's \"spawn\" start method.");
  if (runtime::Device* device = device_if_open(index < 0 ? current : index)) return *device;

  index = resolve_device(index);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (open_devices[index] == nullptr) {
    const Adapter& adapter = *visible_adapters()[index];
    if (adapter.kind == AdapterKind::software) {
      TORCH_WARN_ONCE("\"vk\" is running on the CPU, through the software driver ", adapter.name,
                      ". Run `python -m torch_vk` to see why no GPU is used.");
    }
    start_autograd_threads(device_count());
    auto device = std::make_unique<runtime::Device>(adapter);
    device->revise([&](Capabilities& capabilities) { apply_findings(adapter, capabilities); });
    open_devices[index] = device.release();
  }
  return *open_devices[index];
}

c10::DeviceIndex index_of(const runtime::Device& device) {
  return static_cast<c10::DeviceIndex>(std::find(open_devices.begin(), open_devices.end(), &device) -
                                       open_devices.begin());
}

runtime::Device* device_if_open(c10::DeviceIndex index) {
  return index >= 0 && index < kMaxDevices ? open_devices[index].load(std::memory_order_acquire) : nullptr;
}

bool in_bad_fork() { return bad_fork.load(std::memory_order_relaxed); }

}  // namespace torch_vk
