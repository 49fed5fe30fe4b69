// What `python -m torch_vk tune` has measured on a device.
//
// Programs' shapes are not those that were timed, so the table holds speeds and not winners: around each timed shape,
// a formula for the time of each tile. It is text, written by torch_vk/_tuning/table.py:
//
//   rates BYTES FLOAT32 HALF FLOAT64 INT64, each in a second, and then SLOW_FLOAT16_MATRICES SLOW_BFLOAT16_MATRICES
//   units COMPUTE_UNITS
//   wrong KIND KEY
//   refused KIND KEY
//   shape KIND TRAITS SIZE SIZE SIZE SIZE COUNT, and then COUNT times: KEY and the seconds of each term
#pragma once

#include <string>
#include <unordered_map>

#include "kernels/tuning/choice.h"
#include "runtime/instance.h"

namespace torch_vk::kernels::tuning {

struct Rates {
  bool operator==(const Rates&) const = default;

  double bytes;
  double float32, half, float64, int64;  // Multiplications.
  bool slow_float16_matrices, slow_bfloat16_matrices;
};

struct Speed {
  // Mirrors `terms` in torch_vk/_tuning/fit.py.
  double seconds(const Candidate& candidate, int64_t compute_units) const;

  Key key;
  std::array<double, 8> factors;
};

struct TimedShape {
  uint32_t traits;
  std::array<float, 4> log_sizes;
  std::vector<Speed> speeds;
};

struct KindOfProblem {
  // Null if none was timed.
  const TimedShape* nearest(const Problem& problem) const;

  std::vector<TimedShape> shapes;
  std::vector<Key> wrong;    // They gave other results than the CPU.
  std::vector<Key> refused;  // The driver could not build them.
};

struct Table {
  std::optional<Rates> rates;
  int64_t compute_units = 1;  // The count that explains the times best, since not every driver says.
  std::unordered_map<Key, KindOfProblem> kinds;
};

// The stored one, which is read at the first call, or an empty one. It lives as long as the process.
const Table& table_of(c10::DeviceIndex device);
// Adds to the table of this process only.
void mark_refused(c10::DeviceIndex device, Key kind, Key key);

// Puts a table, or with empty text none, in place of an open device's. Both throw if the text is not a table.
void use_table(c10::DeviceIndex device, const std::string& text);
// For later processes. Returns the file's path.
std::string store_table(const runtime::Adapter& adapter, const std::string& text);

}  // namespace torch_vk::kernels::tuning
