// PyTorch's handle on the current device, streams and events.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/stream.h"

namespace torch_vk {
namespace {

struct Event {
  runtime::Stream* stream;
  runtime::Ticket ticket;
};

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kVk; }
  c10::DeviceIndex deviceCount() const noexcept override { return device_count(); }

  c10::Device getDevice() const override { return {kVk, current_device()}; }
  void setDevice(c10::Device device) const override { set_current_device(device.index()); }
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
    queried.submit();
    return queried.reached(queried.ticket());
  }
  void synchronizeStream(const c10::Stream& stream) const override { synchronize(runtime_stream(stream)); }
  void synchronizeDevice(c10::DeviceIndex device) const override { synchronize_device(device); }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    device_allocator().recordStream(data, stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    runtime::Stream& recorded = runtime_stream(stream);
    recorded.submit();
    if (*event == nullptr) *event = new Event;
    *static_cast<Event*>(*event) = {.stream = &recorded, .ticket = recorded.ticket()};
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (const auto* awaited = static_cast<Event*>(event)) {
      runtime_stream(stream).wait_for(*awaited->stream, awaited->ticket);
    }
  }
  bool queryEvent(void* event) const override {
    const auto* queried = static_cast<Event*>(event);
    return queried == nullptr || queried->stream->reached(queried->ticket);
  }
  void synchronizeEvent(void* event) const override {
    if (const auto* awaited = static_cast<Event*>(event)) {
      awaited->stream->wait(awaited->ticket);
      raise_kernel_errors(*awaited->stream);
    }
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Event*>(event);
  }
};

C10_REGISTER_GUARD_IMPL(PrivateUse1, Guard)

}  // namespace
}  // namespace torch_vk
