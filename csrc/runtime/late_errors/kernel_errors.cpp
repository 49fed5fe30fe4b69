#include "runtime/late_errors/kernel_errors.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "runtime/stream.h"

namespace torch_vk::runtime {
namespace {

using namespace std::chrono_literals;

// Python's `join` returns a moment before its thread has ended.
constexpr auto kTimeToEnd = 20ms;

bool is_set(uint32_t& word) { return std::atomic_ref(word).load(std::memory_order_acquire) != 0; }
uint64_t bit_of(const Stream& stream) { return uint64_t{1} << stream.index(); }
void clear(uint32_t& word) { std::atomic_ref(word).store(0, std::memory_order_release); }

}  // namespace

std::string KernelError::describe() const {
  if (size < 0) return operator_name;
  return std::string(operator_name) + ": index " + std::to_string(index) + " is out of bounds for size " +
         std::to_string(size);
}

KernelErrors::KernelErrors(Device& device)
    : device_(device), alarm_(device.host_memory().allocate(sizeof(uint32_t), nullptr)) {
  std::memset(alarm_->mapped(), 0, sizeof(uint32_t));
}

KernelErrors::Account* KernelErrors::find_account() {
  const auto found = std::ranges::find(accounts_, current_caller(), &Account::caller);
  return found != accounts_.end() ? &*found : nullptr;
}

Address KernelErrors::record() {
  std::unique_lock lock(mutex_);
  if (const Account* account = find_account()) return account->memory->address();
  lock.unlock();  // Allocating may wait for a stream, which notes its commands under this lock.
  Allocation memory = device_.host_memory().allocate(sizeof(ErrorRecord), nullptr);
  new (memory->mapped()) ErrorRecord{.self = memory->address(), .alarm = alarm_->address()};
  lock.lock();
  if (find_account() == nullptr) accounts_.push_back({.caller = current_caller(), .memory = std::move(memory)});
  return find_account()->memory->address();
}

bool KernelErrors::is_check(std::span<const Access> accesses) const {
  return !accesses.empty() && accesses.back().begin == alarm_->address() && !accesses.back().writes;
}

void KernelErrors::note_command(const Stream& stream, std::span<const Access> accesses) {
  const bool checks = is_check(accesses);
  if (!checks && !unverified_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  if (checks) {
    last_checks_.at(stream.index()) = stream.ticket();
    if (Account* account = find_account()) account->streams |= bit_of(stream);
    unverified_ = true;
  }
  journal_.add_command(*current_caller(), accesses);
}

void KernelErrors::note_wait(const Stream& stream, const Stream& other) {
  // The streams that only copy serve all others, and bring none of their results.
  if (other.index() >= Device::kStreams || !unverified_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  for (Account& account : accounts_) {
    if ((account.streams & bit_of(other)) != 0) account.streams |= bit_of(stream);
  }
}

void KernelErrors::note_allocation(const Block& block) {
  if (!unverified_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  journal_.add_allocation(block.address(), block.address() + block.size());
}

void KernelErrors::forget_finished_checks() {
  for (size_t index = 0; index < last_checks_.size(); ++index) {
    if (last_checks_[index] != 0 && !device_.stream(index).reached(last_checks_[index])) return;
    last_checks_[index] = 0;
  }
  const auto has_news = [](const Account& account) {
    return is_set(account.record().raised) || is_set(account.record().skipping);
  };
  if (std::ranges::any_of(accounts_, has_news)) return;
  unverified_ = false;
  journal_.clear();
  for (Account& account : accounts_) {
    account.streams = 0;
    // A step's kernel may still be on its way to the record.
    if (account.caller->ended) {
      device_.for_each_stream([&](Stream& stream) { device_.host_memory().record_use(*account.memory, stream); });
      account.memory.reset();
    }
  }
  std::erase_if(accounts_, [](const Account& account) { return !account.memory; });
}

bool KernelErrors::may_be_pending() {
  if (!unverified_) return false;
  const std::scoped_lock lock(mutex_);
  forget_finished_checks();
  return unverified_;
}

// Copies the errors out of their records.
void KernelErrors::collect(std::unique_lock<std::mutex>& lock) {
  const auto is_new = [](const Account& account) { return !account.error && is_set(account.record().raised); };
  std::vector<std::shared_ptr<Caller>> culprits;
  for (const Account& account : accounts_) {
    if (is_new(account)) culprits.push_back(account.caller);
  }
  if (culprits.empty()) return;
  lock.unlock();
  device_.synchronize();  // A kernel may still be writing the details.
  if (culprits != std::vector{current_caller()}) std::this_thread::sleep_for(kTimeToEnd);
  lock.lock();
  for (Account& account : accounts_) {
    if (is_new(account) && std::ranges::count(culprits, account.caller) > 0) {
      account.error = latest_ = account.record().error;
    }
  }
  if (std::ranges::none_of(accounts_, is_new)) clear(*reinterpret_cast<uint32_t*>(alarm_->mapped()));
}

KernelErrors::Account* KernelErrors::account_to_report(Interest interest) {
  const std::shared_ptr<Caller>& caller = current_caller();
  const auto is_in_view = [&](const Account& account) {
    return account.error && (interest.stream == nullptr || (account.streams & bit_of(*interest.stream)) != 0);
  };
  if (Account* own = find_account(); own != nullptr && is_in_view(*own)) return own;
  const auto found = std::ranges::find_if(accounts_, [&](const Account& account) {
    if (!is_in_view(account) || std::ranges::count(account.told, caller) > 0) return false;
    return interest.any_caller || account.caller->ended ||
           journal_.has_spread(*account.caller, alarm_->address(), *caller);
  });
  return found != accounts_.end() ? &*found : nullptr;
}

std::optional<KernelErrors::Report> KernelErrors::take_for(Interest interest) {
  if (!may_be_pending()) return std::nullopt;
  std::unique_lock lock(mutex_);
  collect(lock);
  const auto awaits_undo = [](const Account& account) {
    return is_set(account.record().skipping) && (account.caller == current_caller() || account.caller->ended);
  };
  if (std::ranges::none_of(accounts_, awaits_undo) && account_to_report(interest) == nullptr) return std::nullopt;
  lock.unlock();
  device_.synchronize();  // Settles which steps were skipped.
  lock.lock();
  collect(lock);

  std::optional<Report> report;
  for (const Account& account : accounts_) {
    if (!awaits_undo(account)) continue;
    if (!report) report = {.error = latest_};  // The thread that caused it may have taken it already.
    report->first_skipped.push_back(std::exchange(account.record().first_skipped, 0));
    clear(account.record().skipping);
    interest = {.any_caller = true};
  }
  if (Account* account = account_to_report(interest)) {
    (report ? *report : report.emplace()).error = *account->error;
    account->told.push_back(current_caller());
    if (account->caller == current_caller() || account->caller->ended) {
      account->error.reset();
      account->told.clear();
      clear(account->record().raised);
    }
  }
  return report;
}

int64_t KernelErrors::last_applied_step() {
  const std::scoped_lock lock(mutex_);
  const Account* account = find_account();
  return account != nullptr ? std::atomic_ref(account->record().last_applied).load(std::memory_order_acquire) : 0;
}

}  // namespace torch_vk::runtime
