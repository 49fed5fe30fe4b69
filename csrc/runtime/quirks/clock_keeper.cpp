#include "runtime/quirks/clock_keeper.h"

#include <charconv>
#include <map>

#include "runtime/environment.h"
#include "runtime/error.h"
#include "runtime/instance.h"
#include "runtime/platform.h"

namespace torch_vk::runtime {
namespace {

using namespace std::chrono_literals;

constexpr auto kBoostPeriod = 3s;

// Longer bridges more pauses, such as a slow data loader's, and costs an idle GPU's extra power for as long.
std::chrono::seconds hold_time() {
  const std::string text = environment_text("TORCH_VK_HOLD_CLOCK");
  uint16_t seconds = 15;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (!text.empty() && (failure != std::errc{} || end != text.data() + text.size())) {
    throw Error("TORCH_VK_HOLD_CLOCK is \"" + text + "\", but must be a whole number of seconds, up to 65535");
  }
  return std::chrono::seconds(seconds);
}

// Starts the process at the first call, and again after it has failed.
std::function<void()> boost_from_another_process(const Adapter& adapter, uint32_t queue_family) {
  const std::vector arguments{std::to_string(&adapter - instance().adapters.data()), std::to_string(queue_family)};
  return [arguments, booster = std::shared_ptr<Companion>()]() mutable {
    if (!booster) booster = std::make_shared<Companion>("torch-vk-clock", arguments);
    if (!booster->send(0)) booster.reset();
  };
}

// Made after the drivers have loaded, so the threads end before a driver's own exit handlers run.
struct Keepers {
  ~Keepers() {
    // A forked child has none of the threads, and would wait for them forever.
    if (process_id() != owner) return;
    for (const auto& [adapter, keeper] : of_adapter) keeper->stop();
  }

  int64_t owner = process_id();
  std::mutex mutex;
  std::map<const Adapter*, ClockKeeper*> of_adapter;  // Never freed: work may be submitted while the process exits.
};

}  // namespace

ClockKeeper::ClockKeeper(std::function<void()> boost, Clock::duration period, Clock::duration hold)
    : boost_(std::move(boost)), period_(period), hold_(hold), thread_(&ClockKeeper::run, this) {}

void ClockKeeper::note_work() {
  const std::scoped_lock lock(mutex_);
  if (is_idle()) changed_.notify_one();
  last_work_ = Clock::now();
}

void ClockKeeper::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  changed_.notify_one();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

void ClockKeeper::run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait_for(lock, period_, [&] { return stopping_; });
    changed_.wait(lock, [&] { return stopping_ || !is_idle(); });
    if (stopping_) return;
    lock.unlock();
    try {
      boost_();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only speed is lost, and the next may succeed.
    }
    lock.lock();
  }
}

ClockKeeper* clock_keeper(const Adapter& adapter, uint32_t queue_family) {
  const std::chrono::seconds hold = hold_time();
  if (hold == 0s) return nullptr;
  static Keepers keepers;
  const std::scoped_lock lock(keepers.mutex);
  ClockKeeper*& keeper = keepers.of_adapter[&adapter];
  if (keeper == nullptr)
    keeper = new ClockKeeper(boost_from_another_process(adapter, queue_family), kBoostPeriod, hold);
  return keeper;
}

}  // namespace torch_vk::runtime
