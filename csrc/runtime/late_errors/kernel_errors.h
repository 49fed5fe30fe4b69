// The errors that kernels find after their calls have returned, such as an index out of range, and who hears of each.
//
// Every caller has a record that its kernels write, whatever their stream, and only that caller clears it. Another
// caller hears of the error too, once, if it used the wrong results or had an optimizer's step skipped for it.
#pragma once

#include <array>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/device.h"
#include "runtime/late_errors/journal.h"

namespace torch_vk::runtime {

struct KernelError {
  std::string describe() const;

  const char* operator_name;
  int64_t index;
  int64_t size;  // Negative for a failed assertion, whose message is in place of the name.
};

// Mirrors `ErrorRecord` in lib/bounds.glsl.
struct ErrorRecord {
  // Kernels get the address of this field. A graph's get a slot of its own, which points to whoever replays it.
  Address self;
  Address alarm;  // Of a word for the whole device, set from any error until the host has seen it.
  uint32_t raised;
  // Of optimizers' steps, by their numbers. Once one is skipped, so are all until the error has been raised.
  uint32_t skipping;
  int64_t first_skipped;
  int64_t last_applied;
  KernelError error;
};

// One for each device. Every method may be called from any thread, and acts for the current caller.
class KernelErrors {
 public:
  struct Report {
    KernelError error;
    std::vector<int64_t> first_skipped;  // For this caller, and for each that has ended.
  };

  explicit KernelErrors(Device& device);

  Address record();
  // A check is a command that may fail, and is known by reading this. One that writes it comes after all checks.
  Access alarm(bool writes) const {
    return {.begin = alarm_->address(), .end = alarm_->address() + 4, .writes = writes};
  }
  bool is_check(std::span<const Access> accesses) const;

  // For a command that `stream` has just recorded, or a read by the host.
  void note_command(const Stream& stream, std::span<const Access> accesses);
  // From now on `stream` may use the results of `other`.
  void note_wait(const Stream& stream, const Stream& other);
  void note_allocation(const Block& block);

  // False if every check so far has finished, and left no error. It does not wait.
  bool may_be_pending();
  // An error that finished work has left, and that concerns this caller or one that has ended. With `stream`, only if
  // that may have seen it. These wait for the device only if there is an error.
  std::optional<Report> take(const Stream* stream = nullptr) { return take_for({.stream = stream}); }
  // Also any other caller's error that this one has not heard of.
  std::optional<Report> take_any() { return take_for({.any_caller = true}); }
  int64_t last_applied_step();

 private:
  struct Interest {
    const Stream* stream = nullptr;
    bool any_caller = false;
  };

  struct Account {
    ErrorRecord& record() const { return *reinterpret_cast<ErrorRecord*>(memory->mapped()); }

    std::shared_ptr<Caller> caller;
    Allocation memory;
    uint64_t streams = 0;  // A bit for each that its unverified checks ran on, or that waited for such a one.
    std::optional<KernelError> error;  // Once the host has seen it.
    std::vector<std::shared_ptr<Caller>> told;
  };

  Account* find_account();
  void collect(std::unique_lock<std::mutex>& lock);
  Account* account_to_report(Interest interest);
  std::optional<Report> take_for(Interest interest);
  void forget_finished_checks();

  Device& device_;
  Allocation alarm_;
  std::atomic<bool> unverified_{false};

  std::mutex mutex_;
  std::list<Account> accounts_;
  std::array<Ticket, Device::kStreams> last_checks_{};
  Journal journal_;  // Since the first check that is not known to have passed.
  KernelError latest_{};
};

}  // namespace torch_vk::runtime
