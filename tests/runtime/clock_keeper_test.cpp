#include "runtime/quirks/clock_keeper.h"

#include <gtest/gtest.h>

#include <semaphore>
#include <stdexcept>

namespace torch_vk::runtime {
namespace {

using namespace std::chrono_literals;

TEST(ClockKeeper, BoostsAgainAndAgainThoughBoostsFail) {
  std::counting_semaphore<> boosts(0);
  const ClockKeeper keeper(
      [&] {
        boosts.release();
        throw std::runtime_error("out of memory");
      },
      1ms, 1h);
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(boosts.try_acquire_for(60s));
}

TEST(ClockKeeper, RestsWithoutWorkAndResumesWithIt) {
  std::counting_semaphore<> boosts(0);
  // The hold has run out by the end of the first period.
  ClockKeeper keeper([&] { boosts.release(); }, 40ms, 20ms);
  EXPECT_FALSE(boosts.try_acquire_for(100ms));
  for (int tries = 0; !boosts.try_acquire_for(5ms); ++tries) {
    ASSERT_LT(tries, 10000);
    keeper.note_work();
  }
}

TEST(ClockKeeper, StopsWithoutWaitingForItsPeriod) {
  bool boosted = false;
  ClockKeeper keeper([&] { boosted = true; }, 24h, 48h);
  keeper.stop();
  keeper.note_work();
  EXPECT_FALSE(boosted);
}

}  // namespace
}  // namespace torch_vk::runtime
