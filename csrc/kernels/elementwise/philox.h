// Tells a shader which random numbers are its own; the other half is lib/philox.glsl.
#pragma once

#include "backend/generator.h"
#include "backend/graph.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

// A seed and an offset name one sequence of 2^64 blocks of random bits, so one call needs only one offset.
// In a variant with STORED_PHILOX, `seed` is the address of the seed instead, and `offset` is added to the offset
// that is stored after it. A recorded dispatch can then draw new numbers each time it runs.
struct Philox {
  uint64_t seed;
  uint64_t offset;
};

struct RandomSource {
  Define define() const { return {"STORED_PHILOX", stored}; }

  Philox argument;
  bool stored;
};

// Takes the next sequence of `generator`, or of the device's default one.
inline RandomSource next_random_source(const std::optional<at::Generator>& generator, c10::Device device) {
  if (const auto draw = capture_draw(generator, device)) {
    return {.argument = {.seed = draw->state, .offset = draw->offset}, .stored = true};
  }
  const PhiloxState state = advance_generator(generator, device, 1);
  return {.argument = {.seed = state.seed, .offset = state.offset}, .stored = false};
}

// The sequence `offset` after the `PhiloxState` that lies on the device at `state`.
inline RandomSource stored_random_source(Launch& launch, const void* state, uint64_t offset) {
  return {.argument = {.seed = launch.read(state, sizeof(PhiloxState)), .offset = offset}, .stored = true};
}

}  // namespace torch_vk::kernels
