// What the tests on the machine's preferred device share: that device, and a kernel that counts.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <random>
#include <vector>

#include "runtime/device.h"
#include "runtime/error.h"
#include "runtime/pipeline.h"
#include "runtime/stream.h"
#include "runtime/transfer.h"

namespace torch_vk::runtime {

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

inline Words counting(size_t count, uint32_t first = 0) {
  Words words(count);
  std::iota(words.begin(), words.end(), first);
  return words;
}

inline Adapter preferred_adapter() {
  const auto& adapters = instance().adapters;
  const auto usable = std::ranges::find_if(adapters, [](const Adapter& a) { return a.missing_features.empty(); });
  if (usable == adapters.end()) throw Error("There is no usable device: " + instance().problem);
  return *usable;
}

struct Bench {
  void open() { device.emplace(adapter); }
  void compile() { pipeline.emplace(*device, "increment", Source{.text = kIncrement}, sizeof(IncrementArguments)); }
  // The comment keeps it from being found in the disk cache.
  void compile_in_background() {
    const std::string source = kIncrement + ("// " + std::to_string(std::random_device()()));
    pipeline.emplace(*device, "increment", Source{.text = source}, sizeof(IncrementArguments), Build::in_background);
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

  void increment(Stream& stream, const Allocation& block, Grid grid, double multiplications = 0) {
    const IncrementArguments arguments{.words = block->address(), .width = grid[0], .height = grid[1]};
    const Access access{.begin = block->address(), .end = block->address() + block->size(), .writes = true};
    stream.dispatch({.pipeline = *pipeline,
                     .groups = grid,
                     .arguments = std::as_bytes(std::span(&arguments, 1)),
                     .accesses = {&access, 1},
                     .multiplications = multiplications});
  }

  Adapter adapter = preferred_adapter();
  std::optional<Device> device;
  std::optional<Pipeline> pipeline;
};

}  // namespace torch_vk::runtime
