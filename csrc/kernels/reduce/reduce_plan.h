// How the threads of reduce.glsl divide a reduction among them.
#pragma once

#include <array>

#include "kernels/reduce/reduce.h"
#include "runtime/capabilities.h"

namespace torch_vk::kernels {

constexpr size_t kMaxReduceInputs = 4;

// Dimensions of the inputs, innermost first, with neighbours merged. There is always at least one.
struct ReduceDims {
  int64_t count() const { return c10::multiply_integers(sizes); }

  at::DimVector sizes;
  // In elements: those of each input, then that of the outputs.
  c10::SmallVector<std::array<int64_t, kMaxReduceInputs + 1>, 5> strides;
};

struct ReducePlan {
  // `state_bytes` is at least the size of the operator's state.
  ReducePlan(const ReduceCall& call, bool indexed, size_t state_bytes, uint32_t threads,
             const runtime::Capabilities& capabilities);

  // The dimension along which neighbouring threads read.
  const ReduceDims& leading() const { return inner ? reduced : kept; }

  ReduceDims kept;
  ReduceDims reduced;
  bool inner = true;      // Whether memory runs along a reduced dimension, rather than a kept one.
  int width = 1;          // Elements in one access.
  bool ragged = false;    // Whether rows may begin or end within an access.
  int64_t vectors = 0;    // Accesses along the innermost reduced dimension.
  int64_t items = 0;      // Accesses over all the reduced dimensions.
  int64_t lanes = 1;      // Neighbouring threads that read neighbouring memory.
  int64_t groups = 0;     // Groups that have different results.
  int64_t slices = 1;     // Groups that share results, and so need a second pass.
  int64_t registers = 0;  // About how many a thread needs.

 private:
  void choose_width(c10::ArrayRef<at::Tensor> inputs, int64_t limit);
  void choose_grid(int64_t threads, int64_t compute_units);
};

}  // namespace torch_vk::kernels
