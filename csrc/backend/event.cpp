#include "backend/event.h"

#include <c10/util/Exception.h>

#include "backend/stream.h"

namespace torch_vk {

Event::Event(runtime::Stream& stream, bool timed)
    : stream_(&stream), timestamp_(timed ? stream.timestamp() : runtime::Timestamp{}), ticket_(stream.ticket()) {
  stream.submit();
}

void Event::synchronize() const {
  stream_->wait(ticket_);
  raise_kernel_errors(*stream_);
}

void Event::block(runtime::Stream& waiter) const {
  // Two devices share no semaphore, so between them it is the host that waits.
  &waiter.device() == &stream_->device() ? waiter.wait_for(*stream_, ticket_) : stream_->wait(ticket_);
}

double Event::milliseconds_until(const Event& end) const {
  TORCH_CHECK_VALUE(timestamp_.page && end.timestamp_.page, "elapsed_time needs two events with enable_timing=True");
  TORCH_CHECK(&stream_->device() == &end.stream_->device(), "elapsed_time needs two events of the same device");
  TORCH_CHECK(reached() && end.reached(), "elapsed_time needs two events that have completed. Synchronize first.");
  return runtime::nanoseconds_between(timestamp_, end.timestamp_) / 1e6;
}

}  // namespace torch_vk
