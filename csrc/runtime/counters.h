// Process-wide counts of the work done, as `torch.vk.stats()` reports them.
#pragma once

#include <atomic>
#include <cstdint>

namespace torch_vk::runtime {

// Set on a thread that works for the library itself. Its work is in no count, profile or statistic of memory, it takes
// no other thread's errors, and its waits never call into Python, so a thread that holds the GIL may wait for it.
inline thread_local bool unobserved = false;

class Counter {
 public:
  void add(uint64_t amount = 1) {
    if (!unobserved) value_.fetch_add(amount, std::memory_order_relaxed);
  }
  int64_t value() const { return static_cast<int64_t>(value_.load(std::memory_order_relaxed)); }

 private:
  std::atomic<uint64_t> value_{0};
};

struct Counters {
  Counter dispatches;
  Counter barriers;
  Counter submits;
  Counter compiles;
  Counter fallbacks;
  Counter bytes_to_device;
  Counter bytes_to_host;
};

inline Counters counters;

}  // namespace torch_vk::runtime
