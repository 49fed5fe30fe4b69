#include "backend/trace.h"

#include <chrono>
#include <cmath>
#include <map>

#include "backend/device.h"
#include "runtime/stream.h"

namespace torch_vk {
namespace {

struct Pending {
  runtime::TimedCommand timed;
  uint64_t operator_id;
  int64_t recorded_at;
};

std::mutex mutex;
// Never destroyed: the drivers may be gone by then.
auto* const pending = new std::vector<Pending>;
thread_local std::vector<uint64_t> operators;

int64_t now() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

void observe(runtime::TimedCommand&& timed) {
  const std::scoped_lock lock(mutex);
  pending->push_back({std::move(timed), operators.empty() ? 0 : operators.back(), now()});
}

std::vector<Pending> stop_observing() {
  runtime::command_observer = nullptr;
  const std::scoped_lock lock(mutex);
  return std::exchange(*pending, {});
}

// Translates the timestamps of a device to the host's clock. Waits for the device's work.
class HostClock {
 public:
  explicit HostClock(runtime::Device& device) {
    device.synchronize();
    // The host learns of a timestamp late, never early, so the quickest of a few rounds is the truest.
    constexpr int kRounds = 4;
    for (int round = 0; round < kRounds; ++round) {
      runtime::Timestamp timestamp = device.stream(0).timestamp();
      device.stream(0).synchronize();
      const int64_t seen_at = now();
      if (round > 0 && seen_at >= (*this)(timestamp)) continue;
      anchor_ = std::move(timestamp);
      anchor_time_ = seen_at;
    }
  }

  int64_t operator()(const runtime::Timestamp& timestamp) const {
    return anchor_time_ + std::llround(runtime::nanoseconds_between(anchor_, timestamp));
  }

 private:
  runtime::Timestamp anchor_;
  int64_t anchor_time_ = 0;
};

}  // namespace

void start_trace() {
  cancel_trace();
  runtime::command_observer = observe;
}

void cancel_trace() { stop_observing(); }

std::vector<TracedCommand> finish_trace() {
  std::map<const runtime::Device*, HostClock> clocks;
  std::vector<TracedCommand> commands;
  for (const auto& [timed, operator_id, recorded_at] : stop_observing()) {
    runtime::Device& device = timed.stream->device();
    const HostClock& clock = clocks.try_emplace(&device, device).first->second;
    commands.push_back({.command = timed.command,
                        .bytes = timed.bytes,
                        .device = index_of(device),
                        .stream = static_cast<int>(timed.stream->index()),
                        .operator_id = operator_id,
                        .recorded_at = recorded_at,
                        .started_at = clock(timed.start),
                        .ended_at = clock(timed.end)});
  }
  return commands;
}

void enter_operator(uint64_t id) { operators.push_back(id); }

// A profile may start inside an operator.
void leave_operator() {
  if (!operators.empty()) operators.pop_back();
}

}  // namespace torch_vk
