// Owns the memory that is allocated during captures, which their graphs go on using after it is freed.
#pragma once

#include <atomic>

#include "runtime/device.h"
#include "runtime/timeline.h"

namespace torch_vk::runtime {

// To the allocator it is a stream: its free blocks serve only itself, and go back to the driver once it has reached
// the moment when they were freed. That takes the end of its graphs, and then a wait for the whole device, since any
// stream may have read their results.
class GraphPool final : public Timeline {
 public:
  explicit GraphPool(Device& device) : device_(device) {}

  Device& device() const { return device_; }
  void add_graph() { ++graphs_; }
  void remove_graph() { --graphs_; }
  bool is_unused() const { return graphs_ == 0 && !device_.memory().has_segment_of(*this); }

  Ticket ticket() const override { return ++clock_; }
  bool reached(Ticket ticket) override { return graphs_ == 0 && ticket <= synchronized_; }
  void wait(Ticket ticket) override {
    if (reached(ticket)) return;
    const Ticket now = clock_;
    device_.synchronize();
    synchronized_ = now;
  }

 private:
  Device& device_;
  std::atomic<int> graphs_{0};
  mutable std::atomic<Ticket> clock_{0};
  std::atomic<Ticket> synchronized_{0};
};

}  // namespace torch_vk::runtime
