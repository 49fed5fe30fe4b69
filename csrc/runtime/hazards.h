// Decides which commands of a stream need a barrier before them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include "runtime/address.h"

namespace torch_vk::runtime {

// Remembers what the commands since the last barrier touch. Those commands may all run at once, so
// the next one can join them unless it writes what they use or reads what they write.
class Hazards {
 public:
  // Adds a command, and returns whether a barrier must come before it.
  bool add(std::span<const Access> accesses) {
    const bool barrier = overflowed_ || std::ranges::any_of(accesses, [&](const Access& a) { return conflicts(a); });
    if (barrier) clear();
    for (const Access& access : accesses) remember(access);
    return barrier;
  }

  // To be called when a barrier is set for another reason.
  void clear() {
    count_ = 0;
    overflowed_ = false;
  }

 private:
  // Trades the cost of a scan against one needless barrier after this many independent ranges.
  static constexpr size_t kCapacity = 256;

  bool conflicts(const Access& next) const {
    return std::any_of(pending_.begin(), pending_.begin() + count_, [&](const Access& earlier) {
      return (next.writes || earlier.writes) && next.begin < earlier.end && earlier.begin < next.end;
    });
  }

  void remember(const Access& access) {
    if (count_ == kCapacity) {
      overflowed_ = true;
    } else {
      pending_[count_++] = access;
    }
  }

  std::array<Access, kCapacity> pending_{};
  size_t count_ = 0;
  bool overflowed_ = false;
};

}  // namespace torch_vk::runtime
