// Fails each Vulkan call of a program in turn. A refusal must lose nothing, and a loss must be final.
#include "faults.h"

#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "bench.h"
#include "runtime/graph.h"
#include "runtime/handles.h"

namespace torch_vk::runtime {
namespace {

using faults::plan;

// Every device that is opened from now on gets its functions from `faults`.
void install_faults(const Adapter& adapter) {
  [[maybe_unused]] static const bool installed = [&] {
    const auto* shared = adapter.handle->device.getDispatcher();
    auto& functions = const_cast<std::remove_cvref_t<decltype(*shared)>&>(*shared);
    const auto replace = [](const char* name, auto& function) {
      using Function = std::remove_reference_t<decltype(function)>;
      function = reinterpret_cast<Function>(faults::intercept(name, reinterpret_cast<PFN_vkVoidFunction>(function)));
    };
    replace("vkCreateDevice", functions.vkCreateDevice);
    replace("vkGetDeviceProcAddr", functions.vkGetDeviceProcAddr);
    return true;
  }();
}

// Uses every part of the runtime. `attempt` runs each step, which may be repeated if it throws.
struct Program : Bench {
  static constexpr size_t kWords = 1 << 18;  // Enough for a transfer to take the streams that only copy.

  // After a loss that is only pretended, the device may still be at work.
  ~Program() {
    if (device) device->handles().device.getDispatcher()->vkDeviceWaitIdle(*device->handles().device);
    pipeline.reset();
    device.reset();
  }

  void run(const std::function<void(std::function<void()>)>& attempt) {
    adapter.capabilities.unified_memory = false;
    attempt([&] { open(); });
    attempt([&] { compile(); });
    Stream *first = nullptr, *second = nullptr;
    attempt([&] { first = &device->stream(0), second = &device->stream(1); });
    Allocation block, pinned;
    // For no stream, because after a loss the graph holds it until the streams are destroyed.
    attempt([&] { block = device->memory().allocate(4 * kWords, nullptr); });
    attempt([&] { upload(*first, block->address(), counting(kWords).data(), 4 * kWords, /*non_blocking=*/false); });
    Timestamp start, end;
    attempt([&] { start = first->timestamp(); });
    // Enough for the stream to submit by itself.
    for (int step = 0; step < 33; ++step) attempt([&] { increment(*first, block, {8, 1, 1}); });
    attempt([&] { end = first->timestamp(); });

    pool.emplace(*device);
    std::shared_ptr<Graph> graph;
    attempt([&] {
      graph = std::make_shared<Graph>(*pool);
      graph->capture_from(*second);
      increment(*second, block, {8, 1, 1});
      graph->end_capture();
      graph->instantiate();
    });
    attempt([&] { second->wait_for(*first, first->ticket()); });
    attempt([&] { second->replay(graph); });
    attempt([&] { pinned = device->host_memory().allocate(4 * kWords, nullptr); });
    attempt([&] { download(*second, pinned->mapped(), block->address(), 4 * kWords, /*non_blocking=*/true); });
    attempt([&] { device->synchronize(); });
    EXPECT_EQ(std::memcmp(pinned->mapped(), counting(8, 34).data(), 32), 0);
    attempt([&] { EXPECT_EQ(fetch(*first, block, 8), counting(8, 34)); });
    attempt([&] { EXPECT_GE(nanoseconds_between(start, end), 0); });
    attempt([&] { device->host_memory().release_cache(); });
  }

  std::optional<GraphPool> pool;  // Must outlive the graphs that streams keep.
};

struct FaultsTest : testing::Test {
  void SetUp() override { install_faults(preferred_adapter()); }
  void TearDown() override { plan.clear(); }

  // Calls `check` with each call failing in turn, and returns the functions that did.
  template <class Check>
  static std::set<std::string> sweep(int count, VkResult result, Check check) {
    std::set<std::string> failed;
    for (int call = 0; !HasFailure(); ++call) {
      SCOPED_TRACE("call " + std::to_string(call));
      plan.fail(call, count, result);
      check();
      if (plan.failed() == nullptr) break;
      failed.insert(plan.failed());
    }
    return failed;
  }
};

TEST_F(FaultsTest, ARefusedCallCanBeRepeatedAndLosesNothing) {
  for (const int count : {1, 3}) {
    const auto failed = sweep(count, VK_ERROR_OUT_OF_HOST_MEMORY, [&] {
      Program program;
      try {
        program.run([&](const auto& step) {
          for (int left = count; left > 0; --left) {
            try {
              return step();
            } catch (const DeviceLost&) {
              throw;
            } catch (const Error& error) {
              EXPECT_NE(plan.failed(), nullptr) << error.what();
            }
          }
          step();
        });
      } catch (const DeviceLost& error) {
        // That call reports the failures of all the commands before it.
        EXPECT_NE(std::strstr(error.what(), "CommandBuffer::end"), nullptr) << error.what();
      }
    });
    EXPECT_GE(failed.size(), 18U);
  }
  throw_validation_errors();
}

TEST_F(FaultsTest, ABuildInTheBackgroundOutlastsAShortage) {
  Program program;
  program.open();
  Stream& stream = program.device->stream(0);
  const Allocation block = program.send(stream, counting(8));
  stream.synchronize();
  plan.fail(0, 1, VK_ERROR_OUT_OF_DEVICE_MEMORY);
  program.compile_in_background();
  finish_background_builds();
  program.increment(stream, block, {8, 1, 1});
  plan.fail(0, 1, VK_ERROR_OUT_OF_DEVICE_MEMORY);
  EXPECT_THROW(stream.synchronize(), OutOfMemory);
  EXPECT_EQ(Bench::fetch(stream, block, 8), counting(8, 1));
}

TEST_F(FaultsTest, ALostDeviceRaisesFromThenOn) {
  sweep(1, VK_ERROR_DEVICE_LOST, [] {
    Program program;
    try {
      program.run([](const auto& step) { step(); });
      EXPECT_EQ(plan.failed(), nullptr);
    } catch (const Error& error) {
      if (!program.device) {
        EXPECT_NE(std::strstr(error.what(), "could not open"), nullptr) << error.what();
        return;
      }
      EXPECT_NE(dynamic_cast<const DeviceLost*>(&error), nullptr) << error.what();
      EXPECT_THROW(program.device->stream(0).synchronize(), DeviceLost);
      EXPECT_THROW(program.device->stream(0).timestamp(), DeviceLost);
      EXPECT_THROW(program.device->memory().allocate(64 << 20, nullptr), DeviceLost);
    }
  });
  throw_validation_errors();
}

}  // namespace
}  // namespace torch_vk::runtime
