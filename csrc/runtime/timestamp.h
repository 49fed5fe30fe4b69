// Readings of a device's clock, and the timing of single commands for a profiler.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string_view>

namespace torch_vk::runtime {

class Stream;
struct QueryPage;

// The moment when a stream has finished the work recorded before it.
struct Timestamp {
  std::shared_ptr<const QueryPage> page;
  uint32_t index = 0;
};

// Both must be from one device, and their streams must have run past them.
double nanoseconds_between(const Timestamp& start, const Timestamp& end);

enum class CommandKind : uint8_t { kernel, upload, download, copy };

struct Command {
  CommandKind kind;
  std::string_view kernel_name;  // Lives as long as the process.
  std::array<uint32_t, 3> groups;
};

struct TimedCommand {
  Command command;
  size_t bytes;  // The size of every range that it reads or writes, summed.
  const Stream* stream;
  Timestamp start;
  Timestamp end;
};

// While this is set, a stream runs its commands one at a time, so that each one's time is its own, and
// reports them from the thread that records them. The observer must not call the stream.
using CommandObserver = void (*)(TimedCommand&& command);
inline std::atomic<CommandObserver> command_observer{nullptr};

}  // namespace torch_vk::runtime
