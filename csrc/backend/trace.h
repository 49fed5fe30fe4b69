// Collects the commands of every stream during a profile, with their times on the host's clock.
#pragma once

#include <vector>

#include "runtime/timestamp.h"

namespace torch_vk {

// Times are nanoseconds since the Unix epoch.
struct TracedCommand {
  runtime::Command command;
  size_t bytes;
  int device;
  int stream;
  uint64_t operator_id;  // Of the innermost operator that the recording thread was in, or zero.
  int64_t recorded_at;
  int64_t started_at;
  int64_t ended_at;
};

inline bool is_tracing() { return runtime::command_observer.load(std::memory_order_relaxed) != nullptr; }

void start_trace();
// Waits for the commands recorded since the start, and returns them.
std::vector<TracedCommand> finish_trace();
void cancel_trace();

// Each thread's stack of operators.
void enter_operator(uint64_t id);
void leave_operator();

}  // namespace torch_vk
