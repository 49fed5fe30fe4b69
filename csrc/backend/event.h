// A point in a stream, which the host and other streams can wait for, and time.
#pragma once

#include "runtime/stream.h"

namespace torch_vk {

class Event {
 public:
  // Marks the work recorded on `stream` so far, and hands it to the device.
  Event(runtime::Stream& stream, bool timed);

  bool reached() const { return stream_->reached(ticket_); }
  void synchronize() const;
  void block(runtime::Stream& waiter) const;
  double milliseconds_until(const Event& end) const;

 private:
  runtime::Stream* stream_;
  runtime::Timestamp timestamp_;  // Empty unless timed.
  runtime::Ticket ticket_;
};

}  // namespace torch_vk
