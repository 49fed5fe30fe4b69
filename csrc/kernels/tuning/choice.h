// How a launcher picks one of its candidates: by a forced index, else by what `python -m torch_vk tune` has stored,
// else by its own cost model. Nothing is timed, so the order of sums, and with it the result, is the same in every run.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <c10/util/SmallVector.h>

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "kernels/tuning/features.h"

namespace torch_vk::kernels::tuning {

// Stands for a few small numbers, and is the same in every process.
using Key = int64_t;

template <class... Numbers>
constexpr Key key_of(Numbers... numbers) {
  uint64_t hash = 0xcbf29ce484222325;
  ((hash = (hash ^ static_cast<uint64_t>(numbers)) * 0x100000001b3), ...);
  return static_cast<Key>(hash >> 1);
}

enum class Family : uint8_t { product, attention, shortcut };

struct Problem {
  Key kind;         // The family, the dtype, and all else across which a measurement says nothing.
  uint32_t traits;  // Flags, such as layouts. A measurement with other flags serves only if none has these.
  std::array<int64_t, 4> sizes;
};

struct Candidate {
  Key key;      // Its tile, engine and subgroup size. Candidates that differ only in the numbers below share a key.
  double cost;  // By the launcher's model, in any unit. Of equals, the first is taken.
  int64_t groups;
  int64_t length;            // Of each group's loop, in elements.
  int64_t partial_sums = 0;  // That a second dispatch has to add.
};
using Candidates = c10::SmallVector<Candidate, 64>;

// The index of the candidate to launch next. It allocates nothing. Call it within `guarded`.
size_t choose(c10::Device device, const Problem& problem, std::span<const Candidate> candidates);

// False if each of them has proved wrong, or has been refused by the driver.
bool has_usable(c10::Device device, Key kind, std::span<const Candidate> candidates);

// The features that the device has, but that the candidates of a product in `dtype` must do without.
Features withheld(c10::Device device, c10::ScalarType dtype);

struct Choice {
  Problem problem;
  std::vector<Candidate> candidates;
  size_t taken;
};

// How tests and the tuner steer one thread's choices.
struct Trial {
  std::optional<size_t> index;  // Of the candidate to take, counting round.
  std::optional<Key> kind;      // If given, `index` is only for problems of this kind.
  Features without = 0;         // Withheld from products.
  std::vector<Choice> choices;  // Those made so far.
};

// Ends this thread's trial and returns its choices, and starts the next one, if any.
std::vector<Choice> exchange_trial(std::optional<Trial> next);

// Gives every launcher the worst cost model that it could have, to show that a tuned device does not depend on those.
void invert_cost_models(bool inverted);

// Whether this thread's trial names an index.
bool is_forced();

// For the guard. Passes over this thread's latest choice from now on, and returns false if that would leave no other.
bool refuse_latest_choice(c10::Device device);
void forget_latest_choice();

}  // namespace torch_vk::kernels::tuning
