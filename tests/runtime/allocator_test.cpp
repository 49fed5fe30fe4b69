// The allocator, against a driver and streams that exist only as numbers.
#include "runtime/allocator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

#include "runtime/error.h"

namespace torch_vk::runtime {
namespace {

constexpr size_t kMiB = size_t{1} << 20;

struct FakeStream final : Timeline {
  Ticket ticket() const override { return recorded; }
  bool reached(Ticket ticket) override { return ticket <= completed; }
  void wait(Ticket ticket) override { completed = std::max(completed, ticket); }

  Ticket recorded = 0;
  Ticket completed = 0;
};

// Hands out the lowest free addresses, as a driver may: memory returned too early then shows as an overlap.
struct FakeDriver {
  struct Lease final : Memory {
    explicit Lease(FakeDriver& driver) : driver(driver) {}
    ~Lease() override { driver.leases.erase(address); }

    FakeDriver& driver;
  };

  std::unique_ptr<Memory> allocate(size_t size) {
    if (used() + size > capacity) return nullptr;
    auto lease = std::make_unique<Lease>(*this);
    lease->address = kMiB;
    for (const auto& [begin, bytes] : leases) {
      if (begin < lease->address + size) lease->address = begin + bytes;
    }
    lease->mapped = reinterpret_cast<std::byte*>(lease->address);
    lease->size = leases[lease->address] = size;
    return lease;
  }

  size_t used() const {
    size_t total = 0;
    for (const auto& [begin, bytes] : leases) total += bytes;
    return total;
  }

  size_t capacity = 1024 * kMiB;
  std::map<Address, size_t> leases;
};

bool overlaps(const Block& block, Address begin, size_t size) {
  return block.address() < begin + size && begin < block.address() + block.size();
}

struct AllocatorTest : testing::Test {
  FakeDriver driver;
  std::array<FakeStream, 3> streams;
  FakeStream& stream = streams[0];
  Allocator allocator{[this](size_t size) { return driver.allocate(size); }, 256 * kMiB};
};

TEST_F(AllocatorTest, NeverHandsOutMemoryThatIsLiveOrThatAnotherStreamMayStillUse) {
  struct Use {
    Address begin;
    size_t size;
    FakeStream* stream;
    Ticket ticket;
  };
  struct Live {
    Allocation block;
    std::vector<FakeStream*> users;
  };
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<Live> live;
  std::vector<Use> unfinished;

  for (int step = 0; step < 20'000; ++step) {
    FakeStream& chosen = streams[random() % streams.size()];
    const auto action = random() % 100;
    if (action < 35 && live.size() < 64) {
      const size_t size = random() % (size_t{2} << random() % 25);
      FakeStream* owner = action < 5 ? nullptr : &chosen;
      Allocation block = allocator.allocate(size, owner);
      ASSERT_GE(block->size(), size);
      ASSERT_EQ(block->address() % Allocator::kAlignment, 0U);
      const auto& [begin, bytes] = *std::prev(driver.leases.upper_bound(block->address()));
      ASSERT_LE(block->address() + block->size(), begin + bytes);
      for (const Live& other : live) ASSERT_FALSE(overlaps(*block, other.block->address(), other.block->size()));
      std::erase_if(unfinished, [](const Use& use) { return use.stream->reached(use.ticket); });
      for (const Use& use : unfinished) ASSERT_TRUE(use.stream == owner || !overlaps(*block, use.begin, use.size));
      live.push_back({.block = std::move(block), .users = std::vector(owner != nullptr ? 1 : 0, owner)});
    } else if (action < 70 && !live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      const auto& [block, users] = live.back();
      for (FakeStream* user : users) unfinished.push_back({block->address(), block->size(), user, ++user->recorded});
      live.pop_back();
    } else if (action < 85 && !live.empty()) {
      Live& shared = live[random() % live.size()];
      allocator.record_use(*shared.block, chosen);
      shared.users.push_back(&chosen);
    } else if (action < 99) {
      chosen.wait(chosen.completed + random() % (chosen.recorded - chosen.completed + 1));
    } else {
      allocator.release_cache();
    }
    int64_t allocated = 0;
    for (const Live& each : live) allocated += static_cast<int64_t>(each.block->size());
    ASSERT_EQ(allocator.stats().allocated_bytes.current, allocated);
    ASSERT_EQ(allocator.stats().reserved_bytes.current, static_cast<int64_t>(driver.used()));
  }
  live.clear();
  allocator.release_cache();
  EXPECT_EQ(driver.used(), 0U);
}

TEST_F(AllocatorTest, ReusesABlockOnItsOwnStreamWithoutWaiting) {
  stream.recorded = 1;
  const Address first = allocator.allocate(1000, &stream)->address();
  EXPECT_EQ(allocator.allocate(1000, &stream)->address(), first);
  EXPECT_EQ(stream.completed, 0U);
}

TEST_F(AllocatorTest, ReusesASharedBlockOnceTheOtherStreamIsDone) {
  Allocation block = allocator.allocate(64 * kMiB, &stream);
  const Address shared = block->address();
  allocator.record_use(*block, streams[1]);
  streams[1].recorded = 5;
  block.reset();
  streams[1].completed = 4;
  block = allocator.allocate(64 * kMiB, &stream);
  EXPECT_NE(block->address(), shared);
  streams[1].completed = 5;
  EXPECT_EQ(allocator.allocate(64 * kMiB, &stream)->address(), shared);
}

TEST_F(AllocatorTest, MergesNeighboursInWhateverOrderTheyAreFreed) {
  const Address whole = allocator.allocate(64 * kMiB, &stream)->address();
  std::array order{0, 1, 2, 3};
  do {
    std::array<Allocation, 4> quarters;
    for (Allocation& quarter : quarters) quarter = allocator.allocate(16 * kMiB, &stream);
    for (const int index : order) quarters[index].reset();
    EXPECT_EQ(allocator.allocate(64 * kMiB, &stream)->address(), whole);
  } while (std::ranges::next_permutation(order).found);
  EXPECT_EQ(allocator.stats().segments.added, 1);
}

TEST_F(AllocatorTest, GivesItsCacheBackBeforeItGivesUp) {
  driver.capacity = 100 * kMiB;
  stream.recorded = 1;
  allocator.allocate(60 * kMiB, &stream).reset();
  EXPECT_EQ(allocator.allocate(80 * kMiB, &stream)->size(), 80 * kMiB);
  EXPECT_EQ(stream.completed, 1U);
  EXPECT_EQ(allocator.stats().retries, 1);
  EXPECT_EQ(allocator.stats().failures, 0);
}

TEST_F(AllocatorTest, StaysUsableAfterRunningOutOfMemory) {
  driver.capacity = 100 * kMiB;
  const Allocation held = allocator.allocate(60 * kMiB, &stream);
  EXPECT_THROW(allocator.allocate(41 * kMiB, &stream), OutOfMemory);
  EXPECT_THROW(allocator.allocate(std::numeric_limits<size_t>::max(), &stream), OutOfMemory);
  EXPECT_EQ(allocator.allocate(40 * kMiB, &stream)->size(), 40 * kMiB);
}

TEST_F(AllocatorTest, FillsItsLimitExactlyAndNoFurther) {
  allocator.set_limit(10 * kMiB);
  const Allocation held = allocator.allocate(10 * kMiB, &stream);
  EXPECT_THROW(allocator.allocate(1, &stream), OutOfMemory);
  EXPECT_EQ(driver.used(), 10 * kMiB);
}

TEST_F(AllocatorTest, KeepsToTheDevicesLargestAllocation) {
  EXPECT_EQ(allocator.allocate(256 * kMiB, &stream)->size(), 256 * kMiB);
  EXPECT_THROW(allocator.allocate(256 * kMiB + 1, &stream), OutOfMemory);
}

TEST_F(AllocatorTest, FindsOnlyLiveBlocksByTheirMapping) {
  Allocation first = allocator.allocate(512, nullptr);
  const Allocation second = allocator.allocate(512, nullptr);
  const std::byte* start = first->mapped();
  EXPECT_EQ(allocator.find_mapped(start - 1), nullptr);
  EXPECT_EQ(allocator.find_mapped(start + 511), first.get());
  EXPECT_EQ(allocator.find_mapped(start + 512), second.get());
  EXPECT_EQ(allocator.find_mapped(start + 1024), nullptr);
  first.reset();
  EXPECT_EQ(allocator.find_mapped(start), nullptr);
}

}  // namespace
}  // namespace torch_vk::runtime
