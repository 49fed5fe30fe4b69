#include "backend/event.h"

#include <c10/util/Exception.h>

#include "backend/stream.h"

namespace torch_vk {

Event::Event(c10::Stream stream, bool timed) : stream_(stream) {
  runtime::Stream& recorded = runtime_stream(stream);
  if (timed) timestamp_ = recorded.timestamp();
  ticket_ = recorded.ticket();
  recorded.submit();
}

bool Event::reached() const { return runtime_stream(stream_).reached(ticket_); }

void Event::synchronize() const {
  runtime_stream(stream_).wait(ticket_);
  raise_kernel_errors(runtime_stream(stream_));
}

void Event::block(c10::Stream waiter) const {
  // Two devices share no semaphore, so between them it is the host that waits.
  if (waiter.device() != stream_.device()) return runtime_stream(stream_).wait(ticket_);
  runtime_stream(waiter).wait_for(runtime_stream(stream_), ticket_);
}

double Event::milliseconds_until(const Event& end) const {
  TORCH_CHECK_VALUE(timestamp_.page && end.timestamp_.page, "elapsed_time needs two events with enable_timing=True");
  TORCH_CHECK(stream_.device() == end.stream_.device(), "elapsed_time needs two events of the same device");
  TORCH_CHECK(reached() && end.reached(), "elapsed_time needs two events that have completed. Synchronize first.");
  return runtime::nanoseconds_between(timestamp_, end.timestamp_) / 1e6;
}

}  // namespace torch_vk
