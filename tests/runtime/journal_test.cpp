#include "runtime/late_errors/journal.h"

#include <gtest/gtest.h>

namespace torch_vk::runtime {
namespace {

constexpr Address kMarker = 1;

Access reads(Address begin, Address end) { return {.begin = begin, .end = end, .writes = false}; }
Access writes(Address begin, Address end) { return {.begin = begin, .end = end, .writes = true}; }

// The culprit's check has written 100 to 200.
struct JournalTest : testing::Test {
  JournalTest() { add(culprit, {writes(100, 200), reads(kMarker, kMarker + 4)}); }

  void add(const Caller& caller, const std::vector<Access>& accesses) { journal.add_command(caller, accesses); }
  bool has_spread() const { return journal.has_spread(culprit, kMarker, user); }

  Caller culprit, user, third;
  Journal journal;
};

TEST_F(JournalTest, NeighbouringMemoryAndOthersChecksAreSafe) {
  add(user, {reads(50, 100), writes(200, 300), reads(kMarker, kMarker + 4)});
  add(user, {reads(200, 300)});
  EXPECT_FALSE(has_spread());
}

TEST_F(JournalTest, FollowsResultsThroughOtherCallers) {
  add(third, {reads(199, 250), writes(300, 400)});
  EXPECT_FALSE(has_spread());
  add(user, {reads(350, 351)});
  EXPECT_TRUE(has_spread());
}

TEST_F(JournalTest, AnAllocationClearsOnlyItsOwnRange) {
  journal.add_allocation(120, 150);
  add(user, {writes(120, 150)});
  EXPECT_FALSE(has_spread());
  add(user, {reads(150, 151)});
  EXPECT_TRUE(has_spread());
}

TEST_F(JournalTest, AssumesTheWorstOnceItIsFull) {
  for (int command = 0; command < 100000; ++command) add(third, {reads(500, 600)});
  EXPECT_TRUE(has_spread());
  journal.clear();
  EXPECT_FALSE(has_spread());
}

}  // namespace
}  // namespace torch_vk::runtime
