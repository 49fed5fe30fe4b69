// Elements of a tensor that index tensors pick out: what every gather reads and every scatter writes.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace torch_vk::kernels {

// One indexed dimension of the table.
struct Index {
  at::Tensor positions;  // Int32 or int64, and broadcastable to the selection's shape.
  int64_t size;
  int64_t stride;
};

struct Selection {
  // Whole slices along `dim`, as `index_select` picks them. The index's shape takes the place of that dimension.
  static Selection slices(const char* name, const at::Tensor& table, int64_t dim, const at::Tensor& index);
  // One element along `dim` for each of the index's, as `gather` picks them.
  static Selection elements(const char* name, const at::Tensor& table, int64_t dim, const at::Tensor& index);

  // From the first byte that an index in range can reach, to the end of the last.
  size_t extent_bytes() const;

  const char* name;  // The operator's, for the error that an index out of range raises. A string literal.
  // A view of the table in the selection's shape, as if every index were zero.
  at::Tensor origin;
  c10::SmallVector<Index, 2> indices;  // All of one dtype.
  bool wraps = false;                  // Whether a negative index counts from the end.
};

}  // namespace torch_vk::kernels
