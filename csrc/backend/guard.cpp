// PyTorch's handle on the current device, streams and events.
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "backend/allocator.h"
#include "backend/autograd.h"
#include "backend/compat.h"
#include "backend/device.h"
#include "backend/event.h"
#include "backend/stream.h"

namespace torch_vk {
namespace {

std::atomic<bool> device_was_set{false};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kVk; }
  c10::DeviceIndex deviceCount() const noexcept override {
    return hide_devices_from_this_count() ? c10::DeviceIndex{0} : device_count();
  }
  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    c10::DeviceCapability supported;
    uint64_t& bits = supported.capability_data.capability_bits;
    bits = 0;
    const auto add = [&](auto... dtypes) { ((bits |= uint64_t{1} << static_cast<int>(dtypes)), ...); };
    add(c10::kBool, c10::kByte, c10::kChar, c10::kShort, c10::kInt, c10::kLong, c10::kUInt16, c10::kUInt32,
        c10::kUInt64, c10::kHalf, c10::kBFloat16, c10::kFloat, c10::kComplexHalf, c10::kComplexFloat);
    if (visible_adapters()[resolve_device(device.index())]->capabilities.float64)
      add(c10::kDouble, c10::kComplexDouble);
    return supported;
  }

  c10::Device getDevice() const override { return {kVk, current_device()}; }
  void setDevice(c10::Device device) const override {
    set_current_device(device.index());
    if (!device_was_set.load(std::memory_order_relaxed)) device_was_set = true;
  }
  // Only ever restores a device that was current before.
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.index() < device_count()) setDevice(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device previous = getDevice();
    setDevice(device);
    return previous;
  }

  c10::Stream getStream(c10::Device device) const override { return current_stream(device.index()); }
  c10::Stream getDefaultStream(c10::Device device) const override { return default_stream(device.index()); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    return stream_from_pool(device.index());
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*high_priority*/) const override {
    return stream_from_pool(device.index());
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = current_stream(stream.device_index());
    set_current_stream(stream);
    return previous;
  }
  bool queryStream(const c10::Stream& stream) const override {
    runtime::Stream& queried = runtime_stream(stream);
    queried.check_not_capturing("query the stream");
    queried.submit();
    return queried.reached(queried.ticket());
  }
#if TORCH_VK_HAS_GRAPH_INTERFACE
  bool isStreamCapturing(const c10::Stream& stream) const override {
    return device_if_open(stream.device_index()) != nullptr && runtime_stream(stream).capture() != nullptr;
  }
#endif
  void synchronizeStream(const c10::Stream& stream) const override { synchronize(runtime_stream(stream)); }
  void synchronizeDevice(c10::DeviceIndex device) const override { synchronize_device(device); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    device_allocator().recordStream(data, stream);
  }

  // An event is null until it is first recorded.
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex device, c10::EventFlag flag) const override {
    TORCH_CHECK(device < 0 || device == stream.device_index(), "An event of vk:", +device,
                " cannot be recorded on a stream of ", stream.device());
    auto* recorded = new Event(stream, /*timed=*/flag != c10::EventFlag::PYTORCH_DEFAULT);
    destroyEvent(std::exchange(*event, recorded), device);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (event != nullptr) static_cast<Event*>(event)->block(stream);
  }
  bool queryEvent(void* event) const override { return event == nullptr || static_cast<Event*>(event)->reached(); }
  void synchronizeEvent(void* event) const override {
    if (event != nullptr) static_cast<Event*>(event)->synchronize();
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*device*/) const override {
    TORCH_CHECK_VALUE(start != nullptr && end != nullptr, "elapsed_time needs two events that have been recorded");
    return static_cast<Event*>(start)->milliseconds_until(*static_cast<Event*>(end));
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    if (!in_bad_fork()) delete static_cast<Event*>(event);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  m.def("device_was_set", [] { return device_was_set.load(); });
}

}  // namespace torch_vk
