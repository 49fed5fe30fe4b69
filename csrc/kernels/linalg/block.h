// What the factorizations share: parts of matrices, and the sizes that a group finishes. See block.glsl.
#pragma once

#include <ATen/core/Tensor.h>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/powers.h"
#include "kernels/product/matmul.h"

namespace torch_vk::kernels {

struct Span {
  int64_t size() const { return end - begin; }

  int64_t begin, end;
};

// The first is a power of two, which keeps the rows of both aligned for the product.
inline std::pair<Span, Span> halves(Span span) {
  const int64_t middle = span.begin + power_below(span.size() - 1);
  return {{span.begin, middle}, {middle, span.end}};
}

inline at::Tensor block(const at::Tensor& matrices, Span rows, Span columns) {
  const int64_t offset = rows.begin * matrices.stride(1) + columns.begin * matrices.stride(2);
  return matrices.as_strided({matrices.size(0), rows.size(), columns.size()}, matrices.strides(),
                             matrices.storage_offset() + offset);
}

inline at::Tensor exact_product(const at::Tensor& a, const at::Tensor& b) {
  at::Tensor out = empty({a.size(0), a.size(1), b.size(2)}, a.options());
  if (out.numel() > 0) exact_matmul(Matrices(out), Matrices(a), Matrices(b));
  return out;
}

inline void subtract_product(const at::Tensor& out, const Matrices& a, const Matrices& b) {
  exact_matmul(Matrices(out), a, b, add_scaled(out, /*alpha=*/-1, /*beta=*/1));
}

struct BlockArguments {
  BlockArguments(Address first, const at::Tensor& matrices)
      : first(first),
        batch_stride(matrices.stride(0)),
        row_stride(matrices.stride(1)),
        column_stride(matrices.stride(2)) {}

  Address first;
  int64_t batch_stride, row_stride, column_stride;
};

// The elements of a tile in shared memory, where an odd pitch spreads a column over the banks.
constexpr int64_t tile_elements(int64_t rows, int64_t columns) { return rows * (columns | 1); }

// The order of the largest triangle that a group finishes. Two such tiles fit its shared memory.
inline int64_t tile_order(const at::Tensor& a) {
  return 2 * tile_elements(32, 32) * a.element_size() <= capabilities(a.device()).shared_memory_bytes ? 32 : 16;
}

// How many threads share one of `problems` problems. Small ones share a group, up to `most_teams` of them, once there
// are enough to fill the device.
inline uint32_t choose_team_size(const Launch& launch, int64_t problems, int64_t most_teams) {
  return launch.threads() / power_below(std::min(most_teams, problems / launch.capabilities().compute_units));
}

// The usual group, or the largest there is if more threads are `wanted`. Each may keep four elements in shared memory.
inline uint32_t widest_group(const Launch& launch, int64_t wanted, int64_t element_bytes) {
  if (wanted <= launch.threads()) return launch.threads();
  const int64_t fitting = launch.capabilities().shared_memory_bytes / (4 * element_bytes);
  return power_below(std::min<int64_t>({launch.capabilities().max_threads, fitting, 1024}));
}

}  // namespace torch_vk::kernels
