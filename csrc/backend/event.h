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
  void check_not_captured() const;

  c10::Stream stream_;
  std::weak_ptr<runtime::Graph> capture_;  // That it was recorded in. It then only draws other streams into that.
  bool captured_ = false;
  runtime::Timestamp timestamp_;  // Empty unless timed.
  runtime::Ticket ticket_ = 0;
};

}  // namespace torch_vk
