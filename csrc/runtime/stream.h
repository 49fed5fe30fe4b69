// An ordered sequence of asynchronous work. It sets the barriers and decides when to submit.
#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "runtime/allocator.h"
#include "runtime/hazards.h"
#include "runtime/timeline.h"
#include "runtime/timestamp.h"

namespace torch_vk::runtime {

class Batch;
class Device;
class Pipeline;
struct Queue;

struct Dispatch {
  const Pipeline& pipeline;
  std::array<uint32_t, 3> groups;
  std::span<const std::byte> arguments;  // They must fit the push constants, after the LaunchHeader.
  std::span<const Access> accesses;
  std::span<Allocation> tables;  // Memory that only this dispatch reads. The stream takes it over.
};

// What a kernel writes on meeting an index out of range. Mirrors `ErrorRecord` in bounds.glsl.
struct ErrorRecord {
  uint32_t raised;
  uint32_t unused;
  const char* operator_name;
  int64_t index;
  int64_t size;  // Negative for a failed assertion, whose message is in place of the name.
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

  Ticket ticket() const override { return recorded_.load(std::memory_order_acquire); }
  bool reached(Ticket ticket) override;
  void wait(Ticket ticket) override;
  void synchronize() { wait(ticket()); }

  Address error_record() const { return error_record_->address(); }
  // The first error that finished work has raised since the last call.
  std::optional<ErrorRecord> take_error();

 private:
  struct Semaphore;

  template <class Record>
  void record(const Command& command, std::span<const Access> accesses, Record record_command);
  Batch& open_batch();
  bool should_submit();
  void submit_locked();

  Device& device_;
  size_t index_;
  Queue& queue_;
  std::unique_ptr<Semaphore> semaphore_;
  Allocation error_record_;

  // completed_ <= submitted_ <= recorded_ <= submitted_ + 1. The first lags behind the device.
  std::atomic<Ticket> completed_{0};
  std::atomic<Ticket> submitted_{0};
  std::atomic<Ticket> recorded_{0};

  std::mutex mutex_;
  Hazards hazards_;
  std::shared_ptr<QueryPage> query_page_;
  std::unique_ptr<Batch> open_;
  size_t open_commands_ = 0;
  size_t open_bytes_ = 0;
  std::deque<std::unique_ptr<Batch>> submitted_batches_;  // Oldest first; reused once they have run.
};

}  // namespace torch_vk::runtime
