// A point in a stream, which the host and other streams can wait for, and time.
#pragma once

#include <c10/core/Stream.h>

#include "runtime/stream.h"

namespace torch_vk {

class Event {
 public:
  // Marks the work recorded on `stream` so far, and hands it to the device.
  Event(c10::Stream stream, bool timed);

  bool reached() const;
  void synchronize() const;
  void block(c10::Stream waiter) const;
  double milliseconds_until(const Event& end) const;

 private:
  c10::Stream stream_;
  runtime::Timestamp timestamp_;  // Empty unless timed.
  runtime::Ticket ticket_ = 0;
};

}  // namespace torch_vk
