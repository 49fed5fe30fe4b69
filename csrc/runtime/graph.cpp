#include "runtime/graph.h"

#include <ostream>

#include "runtime/command_buffer.h"
#include "runtime/counters.h"
#include "runtime/late_errors/kernel_errors.h"
#include "runtime/schedule.h"
#include "runtime/transfer.h"

namespace torch_vk::runtime {
namespace {

// Reusing a block at once would order commands that have nothing to do with each other, and small kernels take less
// time than the barrier between them. Holding back more blocks trades memory against barriers.
constexpr size_t kLargestRecentBlock = size_t{64} << 10;
constexpr size_t kRecentBlocks = 256;

bool contains(const Block& block, Address address) { return address - block.address() < block.size(); }

bool contains(const std::map<Address, Allocation>& blocks, Address address) {
  const auto after = blocks.upper_bound(address);
  return after != blocks.begin() && contains(*std::prev(after)->second, address);
}

// The blocks that graphs keep alive, once for each graph.
class HeldBlocks {
 public:
  void add(const Device& device, Address address) {
    const std::scoped_lock lock(mutex_);
    blocks_.emplace(&device, address);
  }

  void remove(const Device& device, Address address) {
    const std::scoped_lock lock(mutex_);
    blocks_.erase(blocks_.find({&device, address}));
  }

  bool contains(const Device& device, Address address) {
    const std::scoped_lock lock(mutex_);
    return blocks_.contains({&device, address});
  }

 private:
  std::mutex mutex_;
  std::multiset<std::pair<const Device*, Address>> blocks_;
};

HeldBlocks& held_blocks = *new HeldBlocks;  // Graphs may outlive static objects.

}  // namespace

// A dispatch, or without a pipeline a copy from its first access to its second.
struct Graph::Node {
  CommandKind kind;
  const Pipeline* pipeline;
  std::array<uint32_t, 3> groups;
  std::vector<std::byte> arguments;
  std::vector<Access> accesses;
  double multiplications = 0;
};

Graph::Graph(GraphPool& pool) : pool_(pool) { pool_.add_graph(); }

Graph::~Graph() {
  for (const auto& [address, block] : held_) held_blocks.remove(device(), address);
  pool_.remove_graph();
}

void Graph::capture_from(Stream& stream) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  if (current_caller() != caller_) {
    throw Error(
        "An event that was recorded during a graph's capture cannot order the work of another thread, since "
        "a graph captures only the thread that began it");
  }
  if (std::ranges::find(streams_, &stream) != streams_.end()) return;
  stream.begin_capture(shared_from_this());
  streams_.push_back(&stream);
}

void Graph::add(const Dispatch& dispatch) {
  const std::scoped_lock lock(mutex_);
  hold(dispatch.accesses);
  if (dispatch.owner) owners_.insert(dispatch.owner);
  for (Allocation& table : dispatch.tables) tables_.push_back(std::move(table));
  nodes_.push_back({.kind = CommandKind::kernel,
                    .pipeline = &dispatch.pipeline,
                    .groups = dispatch.groups,
                    .arguments = {dispatch.arguments.begin(), dispatch.arguments.end()},
                    .accesses = {dispatch.accesses.begin(), dispatch.accesses.end()},
                    .multiplications = dispatch.multiplications});
}

void Graph::add_copy(std::span<const Access, 2> source_and_target, CommandKind kind) {
  const std::scoped_lock lock(mutex_);
  hold(source_and_target);
  nodes_.push_back(
      {.kind = kind, .groups = {1, 1, 1}, .accesses = {source_and_target.begin(), source_and_target.end()}});
}

Address Graph::add_parameter(size_t bytes) {
  Allocation block = device().argument_memory().allocate(bytes, nullptr);
  const std::scoped_lock lock(mutex_);
  return tables_.emplace_back(std::move(block))->address();
}

Address Graph::error_slot() {
  if (error_slot_ == 0) error_slot_ = add_parameter(sizeof(Address));
  return error_slot_;
}

void Graph::send_errors_to_caller(Stream& stream) {
  if (error_slot_ == 0) return;
  const Address record = device().errors().record();
  if (record != error_record_) upload(stream, error_slot_, &record, sizeof(record), /*non_blocking=*/true);
  error_record_ = record;
}

void Graph::hold(std::span<const Access> accesses) {
  if (ended_) throw Error("A graph's capture ended while another thread was still adding to it");
  if (recent_.size() >= kRecentBlocks) recent_.clear();
  for (const Access& access : accesses) {
    if (contains(held_, access.begin) || contains(recent_, access.begin)) continue;
    Allocation block = device().memory().share(access.begin);
    if (!block) block = device().host_memory().share(access.begin);
    if (!block) continue;
    const Address address = block->address();
    if (block->stream() != &pool_) {
      held_.emplace(address, std::move(block));
      held_blocks.add(device(), address);
    } else if (block->size() <= kLargestRecentBlock) {
      recent_.emplace(address, std::move(block));
    }
  }
}

void Graph::release(Address address) {
  const std::scoped_lock lock(mutex_);
  if (!contains(held_, address)) return;
  const auto held = std::prev(held_.upper_bound(address));
  // A copy command names the driver's buffer, not an address, and would not survive it.
  const auto copies_it = [&](const Node& node) {
    return node.pipeline == nullptr &&
           std::ranges::any_of(node.accesses, [&](const Access& a) { return contains(*held->second, a.begin); });
  };
  if (std::ranges::any_of(nodes_, copies_it)) return;
  held_blocks.remove(device(), held->first);
  held_.erase(held);
}

bool Graph::any_holds(const Device& device, Address address) { return held_blocks.contains(device, address); }

void Graph::end_capture() {
  const std::scoped_lock lock(mutex_);
  ended_ = true;
  recent_.clear();
  for (Stream* stream : std::exchange(streams_, {})) stream->end_capture(*this);
}

void Graph::instantiate() {
  std::vector<std::span<const Access>> accesses;
  accesses.reserve(nodes_.size());
  for (const Node& node : nodes_) accesses.emplace_back(node.accesses);
  waves_ = schedule(accesses);
  summarize_accesses();
  device().handles().health.repeatable([&] { record_parts(); });
}

// Joining ranges across small gaps keeps the list short, since each replay copies it.
void Graph::summarize_accesses() {
  constexpr size_t kLargestGap = size_t{64} << 20;
  const Access alarm = device().errors().alarm(/*writes=*/false);
  std::vector<Access> all;
  bool checks = false;
  for (const Node& node : nodes_) {
    checks = checks || device().errors().is_check(node.accesses);
    std::ranges::copy_if(node.accesses, std::back_inserter(all),
                         [&](const Access& a) { return a.begin != alarm.begin; });
  }
  std::ranges::sort(all, {}, [](const Access& access) { return std::pair(access.writes, access.begin); });
  for (const Access& access : all) {
    Access* last = outer_accesses_.empty() ? nullptr : &outer_accesses_.back();
    if (last != nullptr && last->writes == access.writes && access.begin <= last->end + kLargestGap) {
      last->end = std::max(last->end, access.end);
    } else {
      outer_accesses_.push_back(access);
    }
  }
  if (checks) outer_accesses_.push_back(alarm);
}

void Graph::record_parts() {
  const size_t limit = device().capabilities().max_submitted_work;
  CommandBuffer* part = nullptr;
  size_t commands = 0, work = 0;
  const auto end_part = [&] {
    part->barrier();
    std::exchange(part, nullptr)->end();
    commands = work = 0;
  };
  const auto record = [&](const Node& node, const GridPart& groups, size_t share) {
    if (part == nullptr) {
      part = parts_.emplace_back(std::make_unique<CommandBuffer>(device(), device().handles().queues.front())).get();
      part->begin(vk::CommandBufferUsageFlagBits::eSimultaneousUse);
      part->barrier();
    }
    if (node.pipeline != nullptr) {
      dispatches_ += part->dispatch(*node.pipeline, groups, node.arguments);
    } else {
      part->copy(node.accesses[1].begin, node.accesses[0].begin, total_bytes(node.accesses) / 2);
    }
    work += share;
    if (++commands >= kMaxSubmittedCommands || work >= limit / 2) end_part();
  };
  for (const std::vector<size_t>& wave : waves_) {
    if (part != nullptr) part->barrier();
    for (const size_t position : wave) {
      const Node& node = nodes_[position];
      split_work(node.groups, estimate_work(node.accesses, node.multiplications), limit,
                 [&](const GridPart& groups, size_t share) { record(node, groups, share); });
    }
  }
  if (part != nullptr) end_part();
}

void Graph::count_replay() const {
  counters.dispatches.add(dispatches_);
  counters.barriers.add(waves_.size());
}

void Graph::issue_commands(Stream& stream) const {
  for (const Node& node : nodes_) {
    if (node.pipeline != nullptr) {
      stream.dispatch({.pipeline = *node.pipeline,
                       .groups = node.groups,
                       .arguments = node.arguments,
                       .accesses = node.accesses,
                       .multiplications = node.multiplications});
    } else {
      stream.copy(node.accesses[1].begin, node.accesses[0].begin, total_bytes(node.accesses) / 2, node.kind);
    }
  }
}

void Graph::describe(std::ostream& text) const {
  for (size_t wave = 0; wave < waves_.size(); ++wave) {
    for (const size_t position : waves_[wave]) {
      const Node& node = nodes_[position];
      text << "wave " << wave << ", command " << position << ": "
           << (node.pipeline != nullptr ? node.pipeline->name() : "memcpy") << ", " << total_bytes(node.accesses)
           << " bytes\n";
    }
  }
}

}  // namespace torch_vk::runtime
