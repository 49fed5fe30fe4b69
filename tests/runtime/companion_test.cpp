#include <gtest/gtest.h>

#include <thread>

#include "runtime/error.h"
#include "runtime/platform.h"

namespace torch_vk::runtime {
namespace {

using namespace std::chrono_literals;

#ifndef _WIN32  // It has no companions.
TEST(Companion, GetsWhatIsSentAndIsMissedOnceItHasEnded) {
  // The shell stands in for one of our programs: it detaches, and ends at the first line that says so.
  const Companion shell("/bin/sh", {"-c", "exec 3<&0; (until [ \"$line\" = q ]; do read line || exit; done) <&3 &"});
  for (const char byte : {'a', '\n', 'q', '\n'}) ASSERT_TRUE(shell.send(byte));
  for (int tries = 0; shell.send('\n'); ++tries) {
    ASSERT_LT(tries, 10000);
    std::this_thread::sleep_for(5ms);
  }
}
#endif

TEST(Companion, AMissingProgramIsAnError) { EXPECT_THROW(Companion("no-such-program", {}), Error); }

}  // namespace
}  // namespace torch_vk::runtime
