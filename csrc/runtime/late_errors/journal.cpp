#include "runtime/late_errors/journal.h"

#include <algorithm>
#include <map>

namespace torch_vk::runtime {
namespace {

class AddressSet {
 public:
  bool overlaps(Address begin, Address end) const {
    const auto next = begins_by_end_.upper_bound(begin);
    return next != begins_by_end_.end() && next->second < end;
  }

  void remove(Address begin, Address end) {
    while (overlaps(begin, end)) {
      const auto range = begins_by_end_.extract(begins_by_end_.upper_bound(begin));
      if (range.mapped() < begin) begins_by_end_.emplace(begin, range.mapped());
      if (end < range.key()) begins_by_end_.emplace(range.key(), end);
    }
  }

  void add(Address begin, Address end) {
    remove(begin, end);
    begins_by_end_.emplace(end, begin);
  }

 private:
  std::map<Address, Address> begins_by_end_;  // Ranges that do not overlap.
};

}  // namespace

void Journal::add_command(const Caller& caller, std::span<const Access> accesses) {
  if (is_full()) return;
  for (const Access& access : accesses) {
    entries_.push_back({access.begin, access.end, &caller, access.writes, &access == &accesses.back()});
  }
}

void Journal::add_allocation(Address begin, Address end) {
  if (!is_full()) entries_.push_back({.begin = begin, .end = end, .ends_command = true});
}

bool Journal::has_spread(const Caller& culprit, Address marker, const Caller& user) const {
  if (is_full()) return true;
  AddressSet wrong;
  // What a command writes, it may also read.
  const auto reads_wrong = [&](const Entry& entry) {
    return entry.begin == marker ? entry.caller == &culprit && !entry.writes : wrong.overlaps(entry.begin, entry.end);
  };
  for (auto first = entries_.begin(); first != entries_.end();) {
    const std::span command(first, std::ranges::find(first, entries_.end(), true, &Entry::ends_command) + 1);
    first += std::ssize(command);
    if (command[0].caller == nullptr) {
      wrong.remove(command[0].begin, command[0].end);
    } else if (std::ranges::any_of(command, reads_wrong)) {
      if (command[0].caller == &user) return true;
      for (const Entry& entry : command) {
        if (entry.writes) wrong.add(entry.begin, entry.end);
      }
    }
  }
  return false;
}

}  // namespace torch_vk::runtime
