// The splitting of a long dispatch.
#include "runtime/work.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

namespace torch_vk::runtime {
namespace {

TEST(Work, IsSplitIntoFewPartsWithinTheLimitThatCoverEachGroupOnce) {
  std::mt19937 random(0);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  constexpr size_t kLimit = 1000;
  for (int trial = 0; trial < 2000; ++trial) {
    std::array<uint32_t, 3> groups{};
    for (uint32_t& count : groups) count = 1 + random() % (1 << random() % 5);
    const size_t work = random() % (size_t{kLimit} << random() % 12);
    std::vector<int> visits(groups[0] * groups[1] * groups[2]);
    size_t parts = 0;
    split_work(groups, work, kLimit, [&](const GridPart& part, size_t share) {
      ++parts;
      const size_t volume = part.count[0] * part.count[1] * part.count[2];
      EXPECT_NEAR(share, static_cast<double>(work * volume) / visits.size(), 1.001);
      EXPECT_TRUE(share <= kLimit || volume == 1);
      for_each_part(part, {1, 1, 1}, [&](const GridPart& group) {
        ++visits.at((group.first[2] * groups[1] + group.first[1]) * groups[0] + group.first[0]);
      });
    });
    ASSERT_EQ(visits, std::vector(visits.size(), 1));
    ASSERT_LE(parts, 1 + 4 * work / kLimit);
  }
}

}  // namespace
}  // namespace torch_vk::runtime
