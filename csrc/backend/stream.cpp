#include "backend/stream.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/Exception.h>

#include "backend/device.h"
#include "runtime/counters.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk {
namespace {

// A stream's id is its index in the runtime's device.
thread_local std::array<c10::StreamId, kMaxDevices> current_ids{};

c10::Stream make_stream(c10::DeviceIndex device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(kVk, device), id);
}

// Python implements this operator: an optimizer's counts and new state are on the host.
void undo_steps(const std::vector<int64_t>& first_skipped) {
  static const auto undo = c10::Dispatcher::singleton().findSchemaOrThrow("torch_vk::undo_steps", "");
  c10::Stack arguments{first_skipped};
  if (undo.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) undo.callBoxed(arguments);
}

void raise_error(const std::optional<runtime::KernelErrors::Report>& report) {
  if (!report) return;
  undo_steps(report->first_skipped);
  const std::string message =
      report->error.describe() + ". The operator ran asynchronously, so the call that failed may be an earlier one.";
  TORCH_CHECK(report->error.size >= 0, message);
  TORCH_CHECK_INDEX(false, message);
}

}  // namespace

c10::Stream default_stream(c10::DeviceIndex device) { return make_stream(resolve_device(device), 0); }

c10::Stream current_stream(c10::DeviceIndex device) {
  device = resolve_device(device);
  return make_stream(device, current_ids[device]);
}

void set_current_stream(c10::Stream stream) { current_ids[resolve_device(stream.device_index())] = stream.id(); }

c10::Stream stream_from_pool(c10::DeviceIndex device) {
  static std::array<std::atomic<size_t>, kMaxDevices> handed_out{};
  device = resolve_device(device);
  return make_stream(device, static_cast<c10::StreamId>(1 + handed_out[device]++ % runtime::Device::kPooledStreams));
}

c10::Stream capture_stream(c10::DeviceIndex device) {
  return make_stream(resolve_device(device), runtime::Device::kCaptureStream);
}

runtime::Stream& runtime_stream(c10::Stream stream) {
  TORCH_CHECK(stream.device_type() == kVk, "Expected a \"vk\" stream, but got one on ", stream.device());
  return open_device(stream.device_index()).stream(stream.id());
}

runtime::Stream& current_runtime_stream(c10::DeviceIndex device) {
  if (device < 0) device = current_device();
  runtime::Device& opened = open_device(device);
  runtime::current_caller();  // A later backward() then knows for whom it works.
  return opened.stream(current_ids[device]);
}

void raise_kernel_errors(runtime::Stream& stream) {
  if (!stream.capture() && !runtime::unobserved) raise_error(stream.device().errors().take(&stream));
}

void raise_kernel_errors(runtime::Device& device) { raise_error(device.errors().take()); }

void raise_pending_errors() {
  for_each_open_device([](runtime::Device& device) {
    if (!device.errors().may_be_pending()) return;
    device.synchronize();
    raise_error(device.errors().take_any());
  });
}

void synchronize(runtime::Stream& stream) {
  stream.check_not_capturing("wait for the stream or run an operator on the CPU");
  stream.synchronize();
  raise_kernel_errors(stream);
}

void synchronize_device(c10::DeviceIndex device) {
  // A CPU program gets here too, at the end of a profile, and must open no device.
  if (device_if_open(device < 0 ? current_device() : resolve_device(device)) == nullptr) return;
  runtime::Device& opened = open_device(device);
  current_runtime_stream(index_of(opened)).check_not_capturing("wait for the device");
  opened.synchronize();
  raise_kernel_errors(opened);
}

}  // namespace torch_vk
