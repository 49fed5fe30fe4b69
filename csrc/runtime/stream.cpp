#include "runtime/stream.h"

#include <chrono>
#include <cstring>

#include "runtime/batch.h"
#include "runtime/counters.h"
#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

using namespace std::chrono_literals;

// A submission costs the host as much as several dispatches, so an idle device gets work only once this much is ready.
constexpr size_t kWorthwhileCommands = 32;
constexpr size_t kWorthwhileBytes = size_t{32} << 20;
// Desktop drivers kill a submission that runs for seconds.
constexpr size_t kMaxCommands = 512;
constexpr size_t kMaxBytes = size_t{4} << 30;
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

}  // namespace

void set_interrupt_poll(std::function<void()> poll) { interrupt_poll() = std::move(poll); }

struct Stream::Semaphore {
  vk::raii::Semaphore handle;
};

Stream::Stream(Device& device, size_t index, Queue& queue)
    : device_(device),
      index_(index),
      queue_(queue),
      error_record_(device.host_memory().allocate(sizeof(ErrorRecord), nullptr)) {
  const vk::SemaphoreTypeCreateInfo timeline{.semaphoreType = vk::SemaphoreType::eTimeline};
  semaphore_ = std::make_unique<Semaphore>(Semaphore{device.handles().device.createSemaphore({.pNext = &timeline})});
  std::memset(error_record_->mapped(), 0, sizeof(ErrorRecord));
}

Stream::~Stream() = default;

template <class Record>
void Stream::record(const Command& command, std::span<const Access> accesses, Record record_command) {
  if (const Ticket submitted = submitted_.load(); submitted > kMaxBatchesInFlight) {
    const Ticket oldest = submitted - kMaxBatchesInFlight;
    if (!reached(oldest)) wait(oldest);
  }
  const std::scoped_lock lock(mutex_);
  Batch& batch = open_batch();
  size_t bytes = 0;
  for (const Access& access : accesses) bytes += access.end - access.begin;
  const bool conflicts = hazards_.add(accesses);
  if (conflicts) counters.barriers.add();
  const CommandObserver observer = command_observer.load(std::memory_order_relaxed);
  if (observer != nullptr && queue_.computes && device_.handles().timestamp_bits != 0) [[unlikely]] {
    batch.barrier();
    Timestamp start = batch.timestamp(query_page_);
    record_command(batch);
    observer({command, bytes, this, std::move(start), batch.timestamp(query_page_)});
  } else {
    if (conflicts) batch.barrier();
    record_command(batch);
  }
  ++open_commands_;
  open_bytes_ += bytes;
  if (should_submit()) submit_locked();
}

void Stream::dispatch(const Dispatch& dispatch) {
  std::array<std::byte, 256> push_constants;
  const size_t size = sizeof(LaunchHeader) + dispatch.arguments.size();
  if (size > device_.capabilities().push_constant_bytes) {
    throw Error("The arguments of " + dispatch.pipeline.name() + " do not fit the push constants");
  }
  std::ranges::copy(dispatch.arguments, push_constants.begin() + sizeof(LaunchHeader));
  record({CommandKind::kernel, dispatch.pipeline.name(), dispatch.groups}, dispatch.accesses, [&](Batch& batch) {
    for (Allocation& table : dispatch.tables) batch.keep(std::move(table));
    batch.dispatch(dispatch.pipeline, dispatch.groups, std::span(push_constants).first(size));
  });
}

void Stream::copy(Address target, Address source, size_t size, CommandKind kind) {
  const std::array<Access, 2> accesses{{{.begin = source, .end = source + size, .writes = false},
                                        {.begin = target, .end = target + size, .writes = true}}};
  record({.kind = kind}, accesses, [&](Batch& batch) { batch.copy(target, source, size); });
}

Timestamp Stream::timestamp() {
  if (device_.handles().timestamp_bits == 0) throw Error(device_.adapter().name + " has no clock to time events with");
  const std::scoped_lock lock(mutex_);
  Batch& batch = open_batch();
  Timestamp timestamp = batch.timestamp(query_page_);
  batch.barrier();
  hazards_.clear();
  ++open_commands_;
  return timestamp;
}

void Stream::wait_for(Stream& other, Ticket ticket) {
  if (&other == this || other.reached(ticket)) return;
  // The two may share a queue, where a wait submitted before its signal would never end.
  if (ticket > other.submitted_.load()) other.submit();
  const std::scoped_lock lock(mutex_);
  if (open_commands_ > 0) submit_locked();
  open_batch().wait_for(*other.semaphore_->handle, ticket);
}

Batch& Stream::open_batch() {
  if (open_) return *open_;
  std::unique_ptr<Batch> batch;
  if (!submitted_batches_.empty() && reached(submitted_batches_.front()->ticket())) {
    batch = std::move(submitted_batches_.front());
    submitted_batches_.pop_front();
  } else {
    batch = std::make_unique<Batch>(device_, queue_);
  }
  // Work that the host has seen finish needs no barrier: a submission makes its writes visible.
  if (completed_.load() == submitted_.load()) hazards_.clear();
  batch->begin(submitted_.load() + 1);
  open_ = std::move(batch);
  recorded_.store(open_->ticket(), std::memory_order_release);
  return *open_;
}

bool Stream::should_submit() {
  if (open_commands_ >= kMaxCommands || open_bytes_ >= kMaxBytes) return true;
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
  open_commands_ = open_bytes_ = 0;
}

bool Stream::reached(Ticket ticket) {
  if (ticket <= completed_.load(std::memory_order_acquire)) return true;
  if (ticket > submitted_.load()) return false;
  const Ticket completed = semaphore_->handle.getCounterValue();
  completed_.store(completed, std::memory_order_release);
  return ticket <= completed;
}

void Stream::wait(Ticket ticket) {
  if (ticket > submitted_.load()) submit();
  if (!reached(ticket)) {
    // The host has nothing to do now, and the device will have nothing to do until the next batch is recorded.
    const std::scoped_lock lock(mutex_);
    if (submitted_batches_.size() == 1) submitted_batches_.push_front(std::make_unique<Batch>(device_, queue_));
    if (!submitted_batches_.empty() && reached(submitted_batches_.front()->ticket()))
      submitted_batches_.front()->prepare();
  }
  const auto spin_end = std::chrono::steady_clock::now() + spin_time(device_.adapter().kind);
  while (!reached(ticket) && std::chrono::steady_clock::now() < spin_end) {
  }
  const vk::SemaphoreWaitInfo info{.semaphoreCount = 1, .pSemaphores = &*semaphore_->handle, .pValues = &ticket};
  while (!reached(ticket)) {
    if (device_.handles().device.waitSemaphores(info, kWaitSlice.count()) == vk::Result::eTimeout) interrupt_poll()();
  }
  throw_validation_errors();
}

std::optional<ErrorRecord> Stream::take_error() {
  auto* record = reinterpret_cast<ErrorRecord*>(error_record_->mapped());
  if (std::atomic_ref(record->raised).load(std::memory_order_acquire) == 0) return std::nullopt;
  synchronize();  // The kernel that raised it may still be writing the details.
  const std::scoped_lock lock(mutex_);
  if (record->raised == 0) return std::nullopt;
  return std::exchange(*record, {});
}

}  // namespace torch_vk::runtime
