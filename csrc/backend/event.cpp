#include "backend/event.h"

#include <c10/util/Exception.h>

#include "backend/stream.h"
#include "runtime/graph.h"

namespace torch_vk {

Event::Event(c10::Stream stream, bool timed) : stream_(stream) {
  runtime::Stream& recorded = runtime_stream(stream);
  if (const auto graph = recorded.capture()) {
    capture_ = graph;
    captured_ = true;
    return;
  }
  if (timed) timestamp_ = recorded.timestamp();
  ticket_ = recorded.ticket();
  recorded.submit();
}

void Event::check_not_captured() const {
  TORCH_CHECK(!captured_,
              "An event that was recorded during a graph's capture can only order streams in that capture. ",
              "To wait for a replay or to time it, record an event after it.");
}

bool Event::reached() const {
  check_not_captured();
  return runtime_stream(stream_).reached(ticket_);
}

void Event::synchronize() const {
  check_not_captured();
  runtime_stream(stream_).wait(ticket_);
  raise_kernel_errors(runtime_stream(stream_));
}

void Event::block(c10::Stream waiter) const {
  if (captured_) {
    TORCH_CHECK(waiter.device() == stream_.device(), "A graph is captured on one device, but ", waiter.device(),
                " waits for the capture on ", stream_.device());
    if (const auto graph = capture_.lock()) graph->capture_from(runtime_stream(waiter));
    return;
  }
  // It is the host that waits between two devices, which share no semaphore, and for a graph, which any stream may run.
  if (waiter.device() != stream_.device() || runtime_stream(waiter).capture())
    return runtime_stream(stream_).wait(ticket_);
  runtime_stream(waiter).wait_for(runtime_stream(stream_), ticket_);
}

double Event::milliseconds_until(const Event& end) const {
  check_not_captured();
  end.check_not_captured();
  TORCH_CHECK_VALUE(timestamp_.page && end.timestamp_.page, "elapsed_time needs two events with enable_timing=True");
  TORCH_CHECK(stream_.device() == end.stream_.device(), "elapsed_time needs two events of the same device");
  TORCH_CHECK(reached() && end.reached(), "elapsed_time needs two events that have completed. Synchronize first.");
  return runtime::nanoseconds_between(timestamp_, end.timestamp_) / 1e6;
}

}  // namespace torch_vk
