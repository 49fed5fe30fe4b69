// An ordered sequence of asynchronous work. It sets the barriers and decides when to submit.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/allocator.h"
#include "runtime/hazards.h"
#include "runtime/timeline.h"
#include "runtime/timestamp.h"

namespace torch_vk::runtime {

class Batch;
class Device;
class Graph;
class Pipeline;
struct Queue;

struct Dispatch {
  const Pipeline& pipeline;
  std::array<uint32_t, 3> groups;
  std::span<const std::byte> arguments;  // They must fit the push constants, after the LaunchHeader.
  std::span<const Access> accesses;
  std::span<Allocation> tables;       // Memory that only this dispatch reads. The stream takes it over.
  double multiplications = 0;         // Where those take longer than the accesses; see work.h.
  std::shared_ptr<const void> owner;  // Of a pipeline that may be freed. It is kept for as long as the command may run.
};

// While one exists, this thread's commands run even on a capturing stream. For work that is done once, such as a probe.
class CapturePause {
 public:
  CapturePause();
  CapturePause(const CapturePause&) = delete;
  CapturePause& operator=(const CapturePause&) = delete;
  ~CapturePause();
};

// Called now and then while the host waits; it may throw to end the wait. Set it before any device is opened.
void set_interrupt_poll(std::function<void()> poll);

// Every method may be called from any thread.
class Stream final : public Timeline {
 public:
  Stream(Device& device, size_t index, Queue& queue);
  ~Stream() override;

  Device& device() const { return device_; }
  size_t index() const { return index_; }

  void dispatch(const Dispatch& dispatch);
  // Either side may be device or pinned memory.
  void copy(Address target, Address source, size_t size, CommandKind kind = CommandKind::copy);
  // Reads the clock after all earlier work and before any later. Throws where the device has no clock.
  Timestamp timestamp();
  // Later work on this stream starts only after `other` reaches `ticket`. The host does not wait.
  void wait_for(Stream& other, Ticket ticket);
  // Hands all recorded work to the device.
  void submit();

  // The graph that takes this caller's dispatches and copies instead of the device, or null. Tickets do not count
  // those. Other callers use the stream as ever.
  std::shared_ptr<Graph> capture() const { return capturing_.load() ? unpaused_capture() : nullptr; }
  // Throws an error that says `action` is impossible, if there is a capture.
  void check_not_capturing(const char* action) const;
  // Submits an instantiated graph, after all earlier work and before any later.
  void replay(const std::shared_ptr<Graph>& graph);

  Ticket ticket() const override { return recorded_.load(std::memory_order_acquire); }
  bool reached(Ticket ticket) override;
  void wait(Ticket ticket) override;
  void synchronize() { wait(ticket()); }

  // Where the next dispatch finds the address of its caller's ErrorRecord.
  Address error_slot();

 private:
  friend class Graph;
  struct Semaphore;

  struct Replay {
    std::shared_ptr<const Graph> graph;
    Ticket ticket;
  };

  void begin_capture(std::shared_ptr<Graph> graph);
  void end_capture(const Graph& graph);
  std::shared_ptr<Graph> unpaused_capture() const;
  void keep_until_run(const std::shared_ptr<const Graph>& graph, Ticket ticket);
  void forget_finished_replays();

  void limit_lead();
  template <class Record>
  void record(const Command& command, std::span<const Access> accesses, size_t work, Record record_command);
  Batch& open_batch();
  bool should_submit();
  void submit_locked();

  Device& device_;
  size_t index_;
  Queue& queue_;
  std::unique_ptr<Semaphore> semaphore_;

  // completed_ <= submitted_ <= recorded_ <= submitted_ + 1. The first lags behind the device.
  std::atomic<Ticket> completed_{0};
  std::atomic<Ticket> submitted_{0};
  std::atomic<Ticket> recorded_{0};

  std::atomic<bool> capturing_{false};

  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Graph>> captures_;  // At most one for each caller.
  std::vector<Replay> replays_;                   // Of each graph the last, until it has run.
  Hazards hazards_;
  std::shared_ptr<QueryPage> query_page_;
  std::unique_ptr<Batch> open_;
  size_t open_commands_ = 0;
  size_t open_bytes_ = 0;
  size_t open_work_ = 0;
  std::deque<std::unique_ptr<Batch>> submitted_batches_;  // Oldest first; reused once they have run.
};

}  // namespace torch_vk::runtime
