// Commands that are captured once from streams, and replayed from reusable command buffers.
#pragma once

#include <iosfwd>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "runtime/caller.h"
#include "runtime/graph_pool.h"
#include "runtime/stream.h"

namespace torch_vk::runtime {

class CommandBuffer;

// A graph shares the ownership of the memory outside its pool that its commands touch, so no replay can reach memory
// that has been freed. The commands of several streams join one sequence, and only their accesses order them.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  explicit Graph(GraphPool& pool);
  ~Graph();

  Device& device() const { return pool_.device(); }
  GraphPool& pool() const { return pool_; }
  // The one that made it, whose work alone it captures.
  const std::shared_ptr<Caller>& caller() const { return caller_; }

  // From now until `end_capture`, the commands of `stream` go to this graph. Does nothing after that.
  void capture_from(Stream& stream);
  void add(const Dispatch& dispatch);
  void add_copy(std::span<const Access, 2> source_and_target, CommandKind kind);
  // Memory of the graph's own, for values that change between replays.
  Address add_parameter(size_t bytes);
  // The parameter in which its kernels find the ErrorRecord of whoever replays it.
  Address error_slot();
  // Stops keeping the block at `address` alive, for a caller who makes sure before each replay that it is in use.
  void release(Address address);
  void end_capture();

  // Whether a graph keeps the block that begins at `address` alive, and so may use it at any time.
  static bool any_holds(const Device& device, Address address);

  // Records the command buffers, once the capture has ended.
  void instantiate();
  // Each is one submission, and begins with a barrier against earlier work and ends with one against later work.
  const std::vector<std::unique_ptr<CommandBuffer>>& parts() const { return parts_; }
  // Before each replay, on its stream.
  void send_errors_to_caller(Stream& stream);
  // A replay as one command: the ranges that it reads and writes, joined where they are near.
  std::span<const Access> outer_accesses() const { return outer_accesses_; }
  void count_replay() const;
  // Instead of the parts, for a profiler to time each command.
  void issue_commands(Stream& stream) const;
  // One line for each command, wave by wave.
  void describe(std::ostream& text) const;

 private:
  struct Node;

  void hold(std::span<const Access> accesses);
  void summarize_accesses();
  void record_parts();

  GraphPool& pool_;
  std::shared_ptr<Caller> caller_ = current_caller();
  Address error_slot_ = 0;
  Address error_record_ = 0;  // What the slot now holds.

  std::mutex mutex_;
  bool ended_ = false;
  std::vector<Stream*> streams_;
  std::vector<Node> nodes_;
  std::set<std::shared_ptr<const void>> owners_;  // Of the nodes' pipelines.
  std::vector<Allocation> tables_;
  std::map<Address, Allocation> held_;
  std::map<Address, Allocation> recent_;  // Small blocks of the pool, kept from reuse for a while.

  std::vector<Access> outer_accesses_;
  std::vector<std::vector<size_t>> waves_;
  std::vector<std::unique_ptr<CommandBuffer>> parts_;
  size_t dispatches_ = 0;
};

}  // namespace torch_vk::runtime
