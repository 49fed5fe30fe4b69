// The errors that kernels find after their calls have returned, such as an index out of range, and who hears of each.
//
// Every caller has a record that its kernels write, whatever their stream, and only that caller clears it. Another
// caller hears of the error too, once, if it used the wrong results or had an optimizer's step skipped for it.
#pragma once

#include <array>
#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/device.h"
#include "runtime/journal.h"

namespace torch_vk::runtime {

struct KernelError {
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
  uint32_t skipped_step;
  int64_t last_step;  // The number of the latest optimizer's step that was not skipped.
  KernelError error;
};

// One for each device. Every method may be called from any thread, and acts for the current caller.
class KernelErrors {
 public:
  enum class Audience : uint8_t {
    caller,    // Errors that concern this caller, and those of callers that have ended.
    everyone,  // Also any other that it has not heard of.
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
  void note_allocation(const Block& block);

  // False if every check so far has finished, and left no error. It does not wait.
  bool may_be_pending();
  // An error that finished work has left. It waits for the device only if there is one.
  std::optional<KernelError> take(Audience audience);
  int64_t last_step();

 private:
  struct Account {
    ErrorRecord& record() const { return *reinterpret_cast<ErrorRecord*>(memory->mapped()); }

    std::shared_ptr<Caller> caller;
    Allocation memory;
    std::optional<KernelError> error;  // Once the host has seen it.
    std::vector<std::shared_ptr<Caller>> told;
  };

  Account* find_account();
  void collect(std::unique_lock<std::mutex>& lock);
  Account* account_to_report(Audience audience);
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
