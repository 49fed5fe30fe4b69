// The progress of a sequence of asynchronous work.
#pragma once

#include <cstdint>

namespace torch_vk::runtime {

// A point on a timeline. Later work has larger tickets, and ticket zero is always reached.
using Ticket = uint64_t;

class Timeline {
 public:
  virtual ~Timeline() = default;

  // The ticket that is reached once all the work recorded so far has run.
  virtual Ticket ticket() const = 0;
  // Never blocks and never submits.
  virtual bool reached(Ticket ticket) = 0;
  // Blocks the host. May throw to deliver an interrupt, so hold no lock across it.
  virtual void wait(Ticket ticket) = 0;
};

}  // namespace torch_vk::runtime
