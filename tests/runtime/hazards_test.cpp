// The barrier logic, which neither the validation layer nor a software driver would show to be wrong.
#include "runtime/hazards.h"

#include <gtest/gtest.h>

#include <bitset>
#include <random>
#include <vector>

#include "runtime/schedule.h"

namespace torch_vk::runtime {
namespace {

Access reading(Address begin, Address end) { return {.begin = begin, .end = end, .writes = false}; }
Access writing(Address begin, Address end) { return {.begin = begin, .end = end, .writes = true}; }

bool needs_barrier(Hazards& hazards, const std::vector<Access>& accesses) { return hazards.add(accesses); }

// The model: one flag for each byte of a small memory.
struct Footprint {
  void add(const Access& access) {
    for (Address byte = access.begin; byte < access.end; ++byte) (access.writes ? written : read).set(byte);
  }
  bool races_with(const Footprint& other) const {
    return (written & (other.read | other.written)).any() || (read & other.written).any();
  }

  std::bitset<256> read;
  std::bitset<256> written;
};

std::vector<Access> random_accesses(std::mt19937& random) {
  std::vector<Access> accesses(1 + random() % 3);
  for (Access& access : accesses) {
    const Address begin = random() % 240;
    access = {.begin = begin, .end = begin + 1 + random() % 16, .writes = random() % 3 == 0};
  }
  return accesses;
}

TEST(Hazards, SetsABarrierExactlyWhereAByteWouldRace) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  Hazards hazards;
  Footprint since_barrier;
  for (int step = 0; step < 20'000; ++step) {
    const std::vector<Access> accesses = random_accesses(random);
    Footprint command;
    for (const Access& access : accesses) command.add(access);
    const bool races = command.races_with(since_barrier);
    ASSERT_EQ(hazards.add(accesses), races) << "at step " << step;
    if (races) since_barrier = {};
    for (const Access& access : accesses) since_barrier.add(access);
  }
}

TEST(Hazards, ForgetsEverythingAtAnotherBarrier) {
  Hazards hazards;
  needs_barrier(hazards, {writing(0, 8)});
  hazards.clear();
  EXPECT_FALSE(needs_barrier(hazards, {reading(0, 8)}));
}

TEST(Hazards, MissesNoConflictWithACommandOfAnyLength) {
  std::vector<Access> accesses;
  for (Address count = 1; count < 1100; ++count) {
    accesses.push_back(writing(count, count + 1));
    for (const Address byte : {Address{1}, count}) {
      Hazards hazards;
      hazards.add(accesses);
      ASSERT_TRUE(needs_barrier(hazards, {reading(byte, byte + 1)})) << "byte " << byte << " of " << count;
    }
  }
}

TEST(Hazards, SetsFewBarriersAmongIndependentCommands) {
  Hazards hazards;
  int barriers = 0;
  for (Address byte = 0; byte < 10'000; ++byte) barriers += needs_barrier(hazards, {writing(byte, byte + 1)}) ? 1 : 0;
  EXPECT_LT(barriers, 100);
}

TEST(Schedule, PutsEachCommandInTheFirstWaveAfterAllThatItRacesWith) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (int program = 0; program < 200; ++program) {
    std::vector<std::vector<Access>> commands(random() % 60);
    std::vector<Footprint> footprints;
    std::vector<std::vector<size_t>> expected;
    std::vector<size_t> wave_of;
    for (std::vector<Access>& accesses : commands) {
      accesses = random_accesses(random);
      Footprint command;
      for (const Access& access : accesses) command.add(access);
      size_t wave = 0;
      for (size_t earlier = 0; earlier < footprints.size(); ++earlier) {
        if (command.races_with(footprints[earlier])) wave = std::max(wave, wave_of[earlier] + 1);
      }
      expected.resize(std::max(expected.size(), wave + 1));
      expected[wave].push_back(footprints.size());
      footprints.push_back(command);
      wave_of.push_back(wave);
    }
    const std::vector<std::span<const Access>> spans(commands.begin(), commands.end());
    ASSERT_EQ(schedule(spans), expected) << "program " << program;
  }
}

}  // namespace
}  // namespace torch_vk::runtime
