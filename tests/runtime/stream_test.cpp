// Transfers, streams and dispatches on the machine's preferred device.
#include "runtime/stream.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "runtime/counters.h"
#include "runtime/device.h"
#include "runtime/pipeline.h"
#include "runtime/transfer.h"

namespace torch_vk::runtime {
namespace {

using Words = std::vector<uint32_t>;
using Grid = std::array<uint32_t, 3>;

// Each group adds one to its own word.
constexpr const char* kIncrement = R"(#version 460
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, std430, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(push_constant) uniform Launch { uvec4 first_group; Words words; uint width; uint height; };
void main() {
  const uvec3 group = gl_WorkGroupID + first_group.xyz;
  words.at[(group.z * height + group.y) * width + group.x] += 1;
})";

struct IncrementArguments {
  Address words;
  uint32_t width;
  uint32_t height;
};

Words counting(size_t count, uint32_t first = 0) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

// The parameter says whether transfers are staged even where memory is unified.
struct StreamTest : testing::TestWithParam<bool> {
  void SetUp() override {
    const auto& adapters = instance().adapters;
    const auto usable = std::ranges::find_if(adapters, [](const Adapter& a) { return a.missing_features.empty(); });
    ASSERT_TRUE(usable != adapters.end()) << "There is no usable device. " << instance().problem;
    adapter = *usable;
    if (GetParam()) adapter.capabilities.unified_memory = false;
    adapter.capabilities.max_groups = {64, 4, 3};  // So that a small grid is past the limits on every axis.
    device.emplace(adapter);
    pipeline.emplace(*device, "increment", kIncrement, 1, sizeof(IncrementArguments));
  }

  void TearDown() override {
    if (device) device->synchronize();
    throw_validation_errors();
  }

  Allocation send(Stream& stream, const Words& words) {
    Allocation block = device->memory().allocate(4 * words.size(), &stream);
    upload(stream, block->address(), words.data(), 4 * words.size(), /*non_blocking=*/false);
    return block;
  }

  static Words fetch(Stream& stream, const Allocation& block, size_t count) {
    Words words(count);
    download(stream, words.data(), block->address(), 4 * count, /*non_blocking=*/false);
    return words;
  }

  void increment(Stream& stream, const Allocation& block, Grid grid) {
    const IncrementArguments arguments{.words = block->address(), .width = grid[0], .height = grid[1]};
    const Access access{.begin = block->address(), .end = block->address() + block->size(), .writes = true};
    stream.dispatch({.pipeline = *pipeline,
                     .groups = grid,
                     .arguments = std::as_bytes(std::span(&arguments, 1)),
                     .accesses = {&access, 1}});
  }

  Adapter adapter;
  std::optional<Device> device;
  std::optional<Pipeline> pipeline;
};

TEST_P(StreamTest, TransfersRoundTripAtAnySize) {
  Stream& stream = device->stream(0);
  for (const size_t count : {0, 1, 1000, 1 << 21, (5 << 20) + 3}) {  // The last takes three pieces of staging.
    const Words words = counting(count, count);
    EXPECT_TRUE(fetch(stream, send(stream, words), count) == words) << count << " words";
  }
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
  const int64_t barriers = counters.barriers.value();
  for (int step = 0; step < 1200; ++step) increment(stream, block, {8, 1, 1});
  EXPECT_GE(counters.barriers.value() - barriers, 1199);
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

INSTANTIATE_TEST_SUITE_P(, StreamTest, testing::Bool(),
                         [](const auto& run) { return run.param ? "Staged" : "Native"; });

}  // namespace
}  // namespace torch_vk::runtime
