// Keeps a GPU at its full clock through the pauses in a program's work.
//
// NVIDIA's driver holds the clock up for as long as a CUDA context exists, but for only 3.7 s after a Vulkan device is
// made. It then follows the load: after a pause or under light work, an H100 runs at 345 MHz instead of 1,980, and
// needs 300 ms of heavy work to recover. Submissions, queue priorities and extensions change nothing. Making another
// device does, so one is made and dropped every few seconds, until the program has left the GPU alone for a while.
//
// That happens in a process of its own, which holds 61 MiB of an H100's memory. In this one, even on another instance,
// the driver would hold up every Vulkan call for 55 to 80 ms each time. A CUDA context would hold 525 MiB.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace torch_vk::runtime {

struct Adapter;

class ClockKeeper {
 public:
  using Clock = std::chrono::steady_clock;

  // Calls `boost` every `period`, until `hold` has passed since the last work.
  ClockKeeper(std::function<void()> boost, Clock::duration period, Clock::duration hold);
  ~ClockKeeper() { stop(); }

  void note_work();
  void stop();

 private:
  void run();
  bool is_idle() const { return Clock::now() - last_work_ > hold_; }

  std::function<void()> boost_;
  Clock::duration period_;
  Clock::duration hold_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Clock::time_point last_work_ = Clock::now();
  bool stopping_ = false;
  std::thread thread_;
};

// The keeper of an adapter's clock, which ends with the process. Null if the user wants none.
ClockKeeper* clock_keeper(const Adapter& adapter, uint32_t queue_family);

}  // namespace torch_vk::runtime
