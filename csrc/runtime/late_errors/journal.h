// Remembers what recent commands read and wrote, to tell after an error which callers have used its results.
#pragma once

#include <vector>

#include "runtime/address.h"
#include "runtime/caller.h"

namespace torch_vk::runtime {

class Journal {
 public:
  void add_command(const Caller& caller, std::span<const Access> accesses);
  // The memory has a new owner, so what it held no longer matters.
  void add_allocation(Address begin, Address end);
  void clear() { entries_.clear(); }

  // Whether `user` has read anything that was computed from the commands in which `culprit` read `marker`.
  // A journal that ran full cannot tell, and says yes.
  bool has_spread(const Caller& culprit, Address marker, const Caller& user) const;

 private:
  // A few thousand commands, in 1 MiB. More would cost the launches their cache.
  static constexpr size_t kCapacity = size_t{1} << 15;

  struct Entry {
    Address begin;
    Address end;
    const Caller* caller;  // Null for an allocation.
    bool writes;
    bool ends_command;
  };

  bool is_full() const { return entries_.size() >= kCapacity; }

  std::vector<Entry> entries_;
};

}  // namespace torch_vk::runtime
