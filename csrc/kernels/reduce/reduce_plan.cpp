#include "kernels/reduce/reduce_plan.h"

#include <algorithm>

#include "kernels/launch/launch.h"
#include "kernels/launch/powers.h"

namespace torch_vk::kernels {
namespace {

// A thread should make this many accesses, to pay for combining its state with the others'.
constexpr int64_t kGoodSteps = 8;
// Up to this many take less time than a second dispatch would.
constexpr int64_t kQuickSteps = 16;
// More would let rounding errors pile up in one thread's sum.
constexpr int64_t kMostSteps = 256;
// Enough to keep the memory busy, and few enough to run all at once, so that none is left to run alone.
constexpr int64_t kGroupsPerUnit = 4;
// Wider tiles of columns read longer runs of memory, but leave more partial results to merge.
constexpr int64_t kTileColumns = 128;
// Below this many elements, rows that need masks gain nothing from wide accesses.
constexpr int64_t kShortestRaggedRow = 32;
// What a thread needs beside its states, from Mesa's statistics.
constexpr int64_t kPlainRegisters = 40;
constexpr int64_t kRegistersPerInput = 12;

// The reduced or the kept dimensions, in the order of the first input's memory if `sorted`.
ReduceDims gather_dims(const ReduceCall& call, bool reduced, bool sorted) {
  const at::Tensor& first = call.inputs[0];
  const size_t inputs = call.inputs.size();
  at::DimVector order;
  at::DimVector output_strides(first.dim(), 0);
  for (int64_t dim = first.dim() - 1, stride = 1; dim >= 0; --dim) {
    if (call.dims[dim] != reduced || first.size(dim) == 1) continue;
    order.push_back(dim);
    if (!reduced) output_strides[dim] = std::exchange(stride, stride * first.size(dim));
  }
  // A stride of zero wraps around, and so goes last.
  const auto rank = [&](int64_t dim) { return std::pair(static_cast<uint64_t>(first.stride(dim) - 1), -dim); };
  if (sorted) std::ranges::sort(order, {}, rank);

  ReduceDims dims;
  for (const int64_t dim : order) {
    std::array<int64_t, kMaxReduceInputs + 1> strides{};
    for (size_t i = 0; i < inputs; ++i) strides[i] = call.inputs[i].stride(dim);
    strides[inputs] = output_strides[dim];
    const auto continues = [&](int64_t outer, int64_t inner) { return outer == inner * dims.sizes.back(); };
    if (!dims.sizes.empty() && std::ranges::equal(strides, dims.strides.back(), continues)) {
      dims.sizes.back() *= first.size(dim);
    } else {
      dims.sizes.push_back(first.size(dim));
      dims.strides.push_back(strides);
    }
  }
  if (dims.sizes.empty()) return {.sizes = {1}, .strides = {{}}};
  return dims;
}

}  // namespace

ReducePlan::ReducePlan(const ReduceCall& call, bool indexed, size_t state_bytes, uint32_t threads,
                       const runtime::Capabilities& capabilities)
    : kept(gather_dims(call, /*reduced=*/false, /*sorted=*/true)),
      reduced(gather_dims(call, /*reduced=*/true, /*sorted=*/!indexed)) {
  const int64_t kept_stride = kept.strides[0][0];
  const int64_t reduced_stride = reduced.strides[0][0];
  inner = kept_stride == 0 || (reduced_stride != 0 && reduced_stride <= kept_stride);
  // Along kept dimensions, every element of an access has a state, and they all meet in shared memory.
  const auto states = static_cast<int64_t>(capabilities.shared_memory_bytes / ((threads + 4) * state_bytes));
  choose_width(call.inputs, inner ? 16 : std::min<int64_t>(power_below(states - 1), 8));
  choose_grid(threads, capabilities.compute_units);
  const int64_t state_words = (inner ? 1 : width) * static_cast<int64_t>(state_bytes) / 4;
  registers = kPlainRegisters + 2 * state_words + kRegistersPerInput * std::ssize(call.inputs);
}

void ReducePlan::choose_width(c10::ArrayRef<at::Tensor> inputs, int64_t limit) {
  const auto& along = leading().strides[0];
  if (along[0] != 1) return;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (along[i] > 1) return;
    if (along[i] == 1) limit = std::min(limit, 16 / inputs[i].element_size());
  }

  // Ragged rows are read in aligned pieces, which must then fall alike in all the inputs.
  const auto phase = [&](size_t i) {
    return reinterpret_cast<uintptr_t>(inputs[i].const_data_ptr()) / inputs[i].element_size() % limit;
  };
  bool aligned = leading().sizes[0] % limit == 0;
  bool alike = true;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (along[i] == 0) continue;
    aligned &= phase(i) == 0;
    alike &= phase(i) == phase(0);
    for (const ReduceDims* dims : {&kept, &reduced}) {
      for (const auto& strides : dims->strides) {
        aligned &= &strides == &along || strides[i] % limit == 0;
        alike &= (strides[i] - strides[0]) % limit == 0;
      }
    }
  }
  const bool tall_matrix = kept.sizes.size() == 1 && reduced.sizes.size() == 1 && reduced.sizes[0] >= 32 * limit;
  ragged = !aligned && alike && leading().sizes[0] >= kShortestRaggedRow && (inner || tall_matrix);
  if (aligned || ragged) width = static_cast<int>(limit);
}

void ReducePlan::choose_grid(int64_t threads, int64_t compute_units) {
  const auto accesses = [&](int64_t elements) { return ceil_div(elements + (ragged ? width - 1 : 0), width); };
  vectors = inner ? accesses(reduced.sizes[0]) : reduced.sizes[0];
  items = vectors * c10::multiply_integers(c10::IntArrayRef(reduced.sizes).slice(1));
  // What the threads divide without sharing: results, or accesses along the kept dimensions.
  const int64_t columns = inner ? kept.count() : accesses(kept.count());

  // Threads share results to keep their work short, and more of them if the device would otherwise idle.
  const int64_t idle = power_below(compute_units * threads * 2 / columns);
  int64_t sharers = std::min(threads, std::max(power_below(items / kGoodSteps), std::min(idle, power_above(items))));
  if (inner) {
    // Four lanes read whole cache sectors.
    lanes = sharers = std::max(sharers, std::min<int64_t>(4, power_below(items)));
    groups = ceil_div(columns, threads / lanes);
  } else {
    const int64_t tile = width == 1 ? 32 : kTileColumns / std::max(width, 8);
    lanes = std::min(std::max(threads / sharers, tile), power_above(columns));
    sharers = threads / lanes;
    groups = ceil_div(columns, lanes);
  }

  const int64_t steps = ceil_div(items, sharers);
  if (steps > kQuickSteps) {
    const int64_t filling = std::clamp<int64_t>(compute_units * kGroupsPerUnit / groups, 1, steps / kGoodSteps);
    slices = round_up(ceil_div(steps, kMostSteps), filling);
  }
  // A group then takes only rows that are misaligned alike.
  if (ragged && !inner) slices = round_up(slices, width);
}

}  // namespace torch_vk::kernels
