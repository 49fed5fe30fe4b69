// Transfers, streams and dispatches on the machine's preferred device.
#include "runtime/stream.h"

#include <gtest/gtest.h>

#include <cstring>
#include <thread>

#include "bench.h"
#include "runtime/counters.h"
#include "runtime/graph.h"
#include "runtime/late_errors/kernel_errors.h"

namespace torch_vk::runtime {
namespace {

// The parameter says whether transfers are staged even where memory is unified.
struct StreamTest : testing::TestWithParam<bool>, Bench {
  void SetUp() override {
    if (GetParam()) adapter.capabilities.unified_memory = false;
    adapter.capabilities.max_groups = {64, 4, 3};  // So that a small grid is past the limits on every axis.
    open();
    compile();
  }

  void TearDown() override {
    if (device) device->synchronize();
    throw_validation_errors();
  }
};

TEST_P(StreamTest, TransfersRoundTripAtAnySize) {
  Stream& stream = device->stream(0);
  for (const size_t count : {0, 1, 1000, 1 << 21, (5 << 20) + 3}) {  // The last takes three pieces of staging.
    const Words words = counting(count, count);
    EXPECT_TRUE(fetch(stream, send(stream, words), count) == words) << count << " words";
  }
}

TEST_P(StreamTest, CommandsKeepTheirOrderWhileAPipelineIsBuilt) {
  Stream& stream = device->stream(0);
  const Allocation block = send(stream, counting(64)), earlier = send(stream, Words(64));
  compile_in_background();
  increment(stream, block, {64, 1, 1});
  stream.copy(earlier->address(), block->address(), 256);
  for (int step = 0; step < 600; ++step) increment(stream, block, {64, 1, 1});
  EXPECT_EQ(fetch(stream, earlier, 64), counting(64, 1));
  EXPECT_EQ(fetch(stream, block, 64), counting(64, 601));
}

TEST_P(StreamTest, AnUploadComesAfterEarlierWork) {
  Stream& stream = device->stream(0);
  const Allocation block = send(stream, Words(64));
  increment(stream, block, {64, 1, 1});
  upload(stream, block->address(), counting(64).data(), 256, /*non_blocking=*/false);
  EXPECT_EQ(fetch(stream, block, 64), counting(64));
}

TEST_P(StreamTest, PinnedMemoryTransfersInStreamOrder) {
  Stream& stream = device->stream(0);
  const Allocation pinned = device->host_memory().allocate(256, nullptr);
  const Allocation block = device->memory().allocate(256, &stream);
  std::memcpy(pinned->mapped(), counting(64).data(), 256);
  upload(stream, block->address(), pinned->mapped(), 256, /*non_blocking=*/true);
  increment(stream, block, {64, 1, 1});
  download(stream, pinned->mapped(), block->address(), 256, /*non_blocking=*/true);
  stream.synchronize();
  EXPECT_EQ(std::memcmp(pinned->mapped(), counting(64, 1).data(), 256), 0);
}

TEST_P(StreamTest, DependentDispatchesRunInOrderAcrossBatches) {
  Stream& stream = device->stream(0);
  const Allocation block = send(stream, counting(8));
  stream.synchronize();
  // A batch that the host has seen finish needs no barrier after it.
  const auto separations = [] { return counters.barriers.value() + counters.submits.value(); };
  const int64_t before = separations();
  for (int step = 0; step < 1200; ++step) increment(stream, block, {8, 1, 1});
  EXPECT_GE(separations() - before, 1199);
  EXPECT_EQ(fetch(stream, block, 8), counting(8, 1200));
}

TEST_P(StreamTest, StreamsWaitForEachOther) {
  Stream* stream = &device->stream(0);
  const Allocation block = send(*stream, counting(64));
  // There are more streams here than queues, so some share one.
  for (size_t step = 1; step <= 100; ++step) {
    increment(*stream, block, {64, 1, 1});
    Stream& next = device->stream(step * step % 11);
    next.wait_for(*stream, stream->ticket());
    stream = &next;
  }
  EXPECT_EQ(fetch(*stream, block, 64), counting(64, 100));
}

TEST_P(StreamTest, AGridPastTheLimitsRunsEveryGroupOnce) {
  Stream& stream = device->stream(0);
  for (const Grid grid : {Grid{64, 4, 3}, Grid{65, 1, 1}, Grid{128, 8, 6}, Grid{131, 9, 7}}) {
    const size_t groups = grid[0] * grid[1] * grid[2];
    const Allocation block = send(stream, counting(groups + 1));
    increment(stream, block, grid);
    Words expected = counting(groups + 1, 1);
    expected.back() -= 1;
    EXPECT_EQ(fetch(stream, block, groups + 1), expected);
  }
}

TEST_P(StreamTest, ALongDispatchTakesSeveralSubmissionsAndRunsEveryGroupOnce) {
  Stream& stream = device->stream(0);
  const Grid grid{50, 3, 2};
  const Allocation block = send(stream, counting(300));
  const double ten_limits = 80.0 * static_cast<double>(adapter.capabilities.max_submitted_work);
  GraphPool pool(*device);
  const auto graph = std::make_shared<Graph>(pool);
  graph->capture_from(stream);
  increment(stream, block, grid, ten_limits);
  graph->end_capture();
  graph->instantiate();
  EXPECT_GE(graph->parts().size(), 10U);
  stream.replay(graph);

  const int64_t submits = counters.submits.value();
  increment(stream, block, grid, ten_limits);
  EXPECT_GE(counters.submits.value() - submits, 10);
  EXPECT_EQ(fetch(stream, block, 300), counting(300, 2));
}

TEST_P(StreamTest, ALongLoopEitherEndsOrRaises) {
  std::string source = kIncrement;
  source.insert(source.find("  words.at["), "for (uint i = 0; i < words.at[1]; ++i)");
  pipeline.emplace(*device, "long_loop", Source{.text = source}, sizeof(IncrementArguments));
  Stream& stream = device->stream(0);
  for (const uint32_t count : {100'000, 60'000}) {
    const Allocation block = send(stream, {0, count});
    increment(stream, block, {1, 1, 1});
    try {
      EXPECT_EQ(fetch(stream, block, 1), Words{count});
    } catch (const Error& error) {
      EXPECT_GT(count, 65'535U);
      EXPECT_TRUE(std::string_view(error.what()).starts_with("The result of kernel long_loop is wrong"));
      EXPECT_LT(fetch(stream, block, 1)[0], count);
    }
  }
}

TEST_P(StreamTest, AKernelMayFillSharedMemoryAndNoMore) {
  const auto compile_with = [&](uint32_t bytes) {
    std::string source = kIncrement;
    source.insert(source.find("  words.at["), "pairs[width][1].a.x = 1; last = width;");
    source.insert(source.find("void main"), "struct Pair { vec2 a; uvec2 b; }; shared Pair pairs[" +
                                                std::to_string(bytes / 32 - 1) + "][2]; shared uint last;");
    pipeline.emplace(*device, "shared", Source{.text = source}, sizeof(IncrementArguments));
  };
  EXPECT_NO_THROW(compile_with(adapter.capabilities.shared_memory_bytes));
  EXPECT_THROW(compile_with(adapter.capabilities.shared_memory_bytes + 32), Error);
}

TEST_P(StreamTest, EightThreadsShareStreamsMemoryAndGraphs) {
  constexpr uint32_t kRounds = 40;
  GraphPool pool(*device);
  const auto work = [&](size_t thread) {
    Stream& own = device->stream(1 + thread);
    Stream& shared = device->stream(0);
    const Allocation block = send(own, counting(64));
    const auto graph = std::make_shared<Graph>(pool);
    // No other thread uses this stream, so none of their work is captured.
    graph->capture_from(own);
    increment(own, block, {64, 1, 1});
    graph->end_capture();
    graph->instantiate();
    for (uint32_t round = 1; round <= kRounds; ++round) {
      own.replay(graph);
      shared.wait_for(own, own.ticket());
      increment(shared, block, {64, 1, 1});
      const Allocation copy = device->memory().allocate(256, &shared);
      shared.copy(copy->address(), block->address(), 256);
      own.wait_for(shared, shared.ticket());
      if (round % 8 == thread) device->memory().release_cache();
      if (round % 4 != 0) continue;
      device->memory().record_use(*copy, own);
      EXPECT_EQ(fetch(own, copy, 64), counting(64, 2 * round));
      EXPECT_FALSE(own.device().errors().take());
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(8);
  for (size_t thread = 0; thread < 8; ++thread) threads.emplace_back(work, thread);
  for (std::thread& thread : threads) thread.join();
}

INSTANTIATE_TEST_SUITE_P(, StreamTest, testing::Bool(),
                         [](const auto& run) { return run.param ? "Staged" : "Native"; });

}  // namespace
}  // namespace torch_vk::runtime
