#include "runtime/stream.h"

#include <chrono>

#include "runtime/batch.h"
#include "runtime/counters.h"
#include "runtime/error.h"
#include "runtime/graph.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk::runtime {
namespace {

using namespace std::chrono_literals;

// A submission costs the host as much as several dispatches, so an idle device gets work only once this much is ready.
constexpr size_t kWorthwhileCommands = 32;
constexpr size_t kWorthwhileBytes = size_t{32} << 20;
// Work that is held back for a busy device stays unsubmitted if the host turns to something else.
constexpr size_t kMaxHeldBytes = size_t{4} << 30;
// To submit is then to wait for the build, when the host could be starting the next ones.
constexpr size_t kMaxCommandsBehindABuild = 4 * kMaxSubmittedCommands;
// How far the host may run ahead, which bounds the memory held by command buffers.
constexpr Ticket kMaxBatchesInFlight = 32;
constexpr std::chrono::nanoseconds kWaitSlice = 50ms;

// Sleeping in the driver wakes up to half a millisecond late, so a wait polls first, at the price of a busy core.
// An integrated GPU shares its power budget with that core, and a software driver needs the core itself.
std::chrono::milliseconds spin_time(AdapterKind kind) {
  return kind == AdapterKind::software ? 0ms : kind == AdapterKind::discrete ? 100ms : 1ms;
}

std::function<void()>& interrupt_poll() {
  static std::function<void()> poll = [] {};
  return poll;
}

thread_local int capture_pauses = 0;

// Work that has been recorded will run, so its caller must not be told that it failed and then repeat it. The next use
// of the stream submits it again, and raises if the driver still refuses.
template <class Submit>
void postponing_refusal(Submit submit) {
  try {
    submit();
  } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

CapturePause::CapturePause() { ++capture_pauses; }

CapturePause::~CapturePause() { --capture_pauses; }

void set_interrupt_poll(std::function<void()> poll) { interrupt_poll() = std::move(poll); }

struct Stream::Semaphore {
  vk::raii::Semaphore handle;
};

Stream::Stream(Device& device, size_t index, Queue& queue) : device_(device), index_(index), queue_(queue) {
  const vk::SemaphoreTypeCreateInfo timeline{.semaphoreType = vk::SemaphoreType::eTimeline};
  semaphore_ = device.handles().health.repeatable([&] {
    return std::make_unique<Semaphore>(Semaphore{device.handles().device.createSemaphore({.pNext = &timeline})});
  });
}

Stream::~Stream() = default;

void Stream::limit_lead() {
  if (const Ticket submitted = submitted_.load(); submitted > kMaxBatchesInFlight) {
    const Ticket oldest = submitted - kMaxBatchesInFlight;
    if (!reached(oldest)) wait(oldest);
  }
}

template <class Record>
void Stream::record(const Command& command, std::span<const Access> accesses, size_t work, Record record_command) {
  limit_lead();
  const std::scoped_lock lock(mutex_);
  Batch& batch = open_batch();
  const size_t bytes = total_bytes(accesses);
  const bool conflicts = hazards_.add(accesses);
  if (conflicts) counters.barriers.add();
  const CommandObserver observer = command_observer.load(std::memory_order_relaxed);
  if (observer != nullptr && !unobserved && queue_.computes && device_.handles().timestamp_bits != 0) [[unlikely]] {
    batch.commands().barrier();
    Timestamp start = batch.timestamp(query_page_);
    record_command(batch);
    observer({command, bytes, this, std::move(start), batch.timestamp(query_page_)});
  } else {
    if (conflicts) batch.commands().barrier();
    record_command(batch);
  }
  device_.errors().note_command(*this, accesses);
  ++open_commands_;
  open_bytes_ += bytes;
  open_work_ += work;
  postponing_refusal([&] {
    if (should_submit()) submit_locked();
  });
}

void Stream::dispatch(const Dispatch& dispatch) {
  if (sizeof(LaunchHeader) + dispatch.arguments.size() > device_.capabilities().push_constant_bytes) {
    throw Error("The arguments of " + dispatch.pipeline.name() + " do not fit the push constants");
  }
  if (const auto graph = capture()) return graph->add(dispatch);
  const auto record_part = [&](const GridPart& part, size_t work) {
    record({CommandKind::kernel, dispatch.pipeline.name(), part.count}, dispatch.accesses, work, [&](Batch& batch) {
      for (Allocation& table : dispatch.tables) {
        batch.keep(part.count == dispatch.groups ? std::move(table) : table->allocator().share(table->address()));
      }
      if (dispatch.owner) batch.keep(dispatch.owner);
      counters.dispatches.add(batch.commands().dispatch(dispatch.pipeline, part, dispatch.arguments));
    });
  };
  split_work(dispatch.groups, estimate_work(dispatch.accesses, dispatch.multiplications),
             device_.capabilities().max_submitted_work, record_part);
}

void Stream::copy(Address target, Address source, size_t size, CommandKind kind) {
  const std::array<Access, 2> accesses{{{.begin = source, .end = source + size, .writes = false},
                                        {.begin = target, .end = target + size, .writes = true}}};
  if (const auto graph = capture()) return graph->add_copy(accesses, kind);
  record({.kind = kind}, accesses, estimate_work(accesses),
         [&](Batch& batch) { batch.commands().copy(target, source, size); });
}

void Stream::begin_capture(std::shared_ptr<Graph> graph) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(captures_, graph->caller(), &Graph::caller) > 0) {
    throw Error("This stream is already being captured, into another graph");
  }
  captures_.push_back(std::move(graph));
  capturing_ = true;
}

void Stream::end_capture(const Graph& graph) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(captures_, [&](const auto& capture) { return capture.get() == &graph; });
  capturing_ = !captures_.empty();
}

std::shared_ptr<Graph> Stream::unpaused_capture() const {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(captures_, current_caller(), &Graph::caller);
  return capture_pauses == 0 && found != captures_.end() ? *found : nullptr;
}

void Stream::check_not_capturing(const char* action) const {
  if (!capture()) return;
  throw Error(std::string("Cannot ") + action +
              " while a graph is being captured: capturing runs nothing. Move this out of the capture.");
}

void Stream::replay(const std::shared_ptr<Graph>& graph) {
  graph->send_errors_to_caller(*this);
  if (command_observer.load(std::memory_order_relaxed) != nullptr) [[unlikely]] {
    // The profiler's barriers order the commands after the writes of the graph's parameters, which they do not declare.
    graph->issue_commands(*this);
    const std::scoped_lock lock(mutex_);
    Batch& batch = open_batch();
    batch.commands().barrier();
    return keep_until_run(graph, batch.ticket());
  }
  limit_lead();
  const std::scoped_lock lock(mutex_);
  for (const auto& part : graph->parts()) {
    Batch& batch = open_batch();
    batch.append(*part);
    keep_until_run(graph, batch.ticket());
    hazards_.clear();
    postponing_refusal([&] { submit_locked(); });
  }
  device_.errors().note_command(*this, graph->outer_accesses());
  graph->count_replay();
  forget_finished_replays();
}

void Stream::keep_until_run(const std::shared_ptr<const Graph>& graph, Ticket ticket) {
  const auto known = std::ranges::find(replays_, graph, &Replay::graph);
  (known != replays_.end() ? *known : replays_.emplace_back(Replay{graph})).ticket = ticket;
}

void Stream::forget_finished_replays() {
  const Ticket completed = completed_.load();
  std::erase_if(replays_, [&](const Replay& replay) { return replay.ticket <= completed; });
}

Timestamp Stream::timestamp() {
  if (device_.handles().timestamp_bits == 0) throw Error(device_.adapter().name + " has no clock to time events with");
  const std::scoped_lock lock(mutex_);
  Batch& batch = open_batch();
  Timestamp timestamp = batch.timestamp(query_page_);
  batch.commands().barrier();
  hazards_.clear();
  ++open_commands_;
  return timestamp;
}

void Stream::wait_for(Stream& other, Ticket ticket) {
  if (&other == this) return;
  device_.errors().note_wait(*this, other);
  if (other.reached(ticket)) return;
  // The two may share a queue, where a wait submitted before its signal would never end.
  if (ticket > other.submitted_.load()) other.submit();
  const std::scoped_lock lock(mutex_);
  if (open_commands_ > 0) submit_locked();
  open_batch().wait_for(*other.semaphore_->handle, ticket);
}

Batch& Stream::open_batch() {
  Health& health = device_.handles().health;
  health.check();
  if (open_ && open_->ended()) submit_locked();
  if (open_) return *open_;
  std::unique_ptr<Batch> batch;
  if (!submitted_batches_.empty() && reached(submitted_batches_.front()->ticket())) {
    batch = std::move(submitted_batches_.front());
    submitted_batches_.pop_front();
  } else {
    batch = health.repeatable([&] { return std::make_unique<Batch>(device_, queue_); });
  }
  // Work that the host has seen finish needs no barrier: a submission makes its writes visible.
  if (completed_.load() == submitted_.load()) hazards_.clear();
  health.repeatable([&] { batch->begin(submitted_.load() + 1); });
  open_ = std::move(batch);
  recorded_.store(open_->ticket(), std::memory_order_release);
  return *open_;
}

bool Stream::should_submit() {
  // The next command may add the whole limit.
  if (open_work_ >= device_.capabilities().max_submitted_work / 2) return true;
  if (!open_->commands().catch_up(/*wait=*/false)) return open_commands_ >= kMaxCommandsBehindABuild;
  if (open_commands_ >= kMaxSubmittedCommands || open_bytes_ >= kMaxHeldBytes) return true;
  if (open_commands_ % kWorthwhileCommands != 0 && open_bytes_ < kWorthwhileBytes) return false;
  // With only the last batch left to run, the device would soon idle.
  const Ticket submitted = submitted_.load();
  return submitted == 0 || reached(submitted - 1);
}

void Stream::submit() {
  const std::scoped_lock lock(mutex_);
  submit_locked();
}

void Stream::submit_locked() {
  if (!open_) return;
  open_->submit(*semaphore_->handle);
  submitted_.store(open_->ticket());
  submitted_batches_.push_back(std::move(open_));
  open_commands_ = open_bytes_ = open_work_ = 0;
}

bool Stream::reached(Ticket ticket) {
  if (ticket <= completed_.load(std::memory_order_acquire)) return true;
  if (ticket > submitted_.load()) return false;
  Health& health = device_.handles().health;
  const Ticket completed = health.repeatable([&] { return semaphore_->handle.getCounterValue(); });
  // Some drivers report a loss only by signalling every semaphore to its largest value.
  if (completed > recorded_.load()) health.lose("the driver abandoned its work");
  completed_.store(completed, std::memory_order_release);
  return ticket <= completed;
}

void Stream::wait(Ticket ticket) {
  Health& health = device_.handles().health;
  health.check();
  if (ticket > submitted_.load()) submit();
  if (!reached(ticket)) {
    // The host has nothing to do now, and the device will have nothing to do until the next batch is recorded.
    const std::scoped_lock lock(mutex_);
    health.repeatable([&] {
      if (submitted_batches_.size() == 1) submitted_batches_.push_front(std::make_unique<Batch>(device_, queue_));
      if (!submitted_batches_.empty() && reached(submitted_batches_.front()->ticket())) {
        submitted_batches_.front()->prepare();
      }
    });
  }
  const auto spin_end = std::chrono::steady_clock::now() + spin_time(device_.adapter().kind);
  while (!reached(ticket) && std::chrono::steady_clock::now() < spin_end) {
  }
  const vk::SemaphoreWaitInfo info{.semaphoreCount = 1, .pSemaphores = &*semaphore_->handle, .pValues = &ticket};
  while (!reached(ticket)) {
    const auto sleep = [&] { return device_.handles().device.waitSemaphores(info, kWaitSlice.count()); };
    if (health.repeatable(sleep) == vk::Result::eTimeout && !unobserved) interrupt_poll()();
  }
  {
    const std::scoped_lock lock(mutex_);
    forget_finished_replays();
  }
  if (const auto& guard = device_.handles().loop_guard) guard->check();
  throw_validation_errors();
}

Address Stream::error_slot() {
  const auto graph = capture();
  return graph ? graph->error_slot() : device_.errors().record();
}

}  // namespace torch_vk::runtime
