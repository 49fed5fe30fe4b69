#include "backend/staging.h"

#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/StreamGuard.h>

#include <mutex>

#include "backend/allocator.h"
#include "backend/device.h"
#include "backend/event.h"
#include "backend/stream.h"

namespace torch_vk {
namespace {

// One for each direction, so that a result does not queue behind an input that is still being computed.
struct SideStreams {
  c10::Stream download;
  c10::Stream upload;
};

SideStreams side_streams(c10::Device device) {
  static std::mutex mutex;
  static std::array<std::optional<SideStreams>, kMaxDevices> all;
  const std::scoped_lock lock(mutex);
  std::optional<SideStreams>& streams = all.at(device.index());
  if (!streams) streams = {.download = stream_from_pool(device.index()), .upload = stream_from_pool(device.index())};
  return *streams;
}

// Returns the ticket of the last copy.
runtime::Ticket start_copies(const auto& copies, c10::Stream stream) {
  const c10::StreamGuard guard(stream);
  const runtime::CapturePause pause;  // The pool may have handed this stream to a capture too.
  // As on other devices, a collective is unknown to autograd, and leaves the version counters alone.
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  for (const auto& [target, source] : copies) target.copy_(source, /*non_blocking=*/true);
  return runtime_stream(stream).ticket();
}

}  // namespace

Staging::Staging(c10::Device device) : device_(device) {
  current_runtime_stream(device.index()).check_not_capturing("communicate with other processes");
}

at::Tensor Staging::make_stand_in(c10::IntArrayRef sizes, c10::ScalarType dtype) const {
  const c10::DeviceGuard guard(device_);
  return at::detail::empty_generic(sizes, &pinned_allocator(), c10::DispatchKeySet(c10::DispatchKey::CPU), dtype, {});
}

void Staging::add(const at::Tensor& host, const at::Tensor& source, const at::Tensor& target) {
  const c10::Device device = (target.defined() ? target : source).device();
  TORCH_CHECK(device == device_, "Expected all tensors of a collective to be on the same device, but found ", device_,
              " and ", device);
  if (source.defined()) downloads_.push_back({.target = host, .source = source});
  if (target.defined()) uploads_.push_back({.target = target, .source = host});
}

// The stream waits even with nothing to download, because earlier work may still use the targets' memory.
void Staging::start_downloads() {
  const c10::Stream stream = side_streams(device_).download;
  const runtime::CapturePause pause;
  Event(current_stream(device_.index()), /*timed=*/false).block(stream);
  downloaded_ = start_copies(downloads_, stream);
}

// A kernel's error is left for the thread that launched it to raise.
void Staging::finish_downloads() {
  runtime_stream(side_streams(device_).download).wait(downloaded_);
  downloads_.clear();
}

void Staging::upload() {
  const c10::Stream stream = side_streams(device_).upload;
  runtime_stream(stream).wait(start_copies(uploads_, stream));
  uploads_.clear();
}

}  // namespace torch_vk
