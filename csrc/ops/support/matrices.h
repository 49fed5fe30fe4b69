// Brings the operands of `torch.linalg` into the form that kernels take: a batch of matrices, in three dimensions.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/accumulate.h>

namespace torch_vk::ops {

inline c10::IntArrayRef batch_sizes(const at::Tensor& matrices) {
  return matrices.sizes().slice(0, matrices.dim() - 2);
}

// A view where the strides allow one, and otherwise a copy.
inline at::Tensor as_batch(const at::Tensor& matrices) {
  const int64_t count = c10::multiply_integers(batch_sizes(matrices));
  return matrices.reshape({count, matrices.size(-2), matrices.size(-1)});
}

// The same, with a matrix for each position in `batch`.
inline at::Tensor broadcast_batch(const at::Tensor& matrices, c10::IntArrayRef batch) {
  at::DimVector sizes(batch);
  sizes.append({matrices.size(-2), matrices.size(-1)});
  return as_batch(matrices.expand(sizes));
}

// Lets `update` change the matrices in place, as a batch.
template <class Update>
void update_batch(const at::Tensor& matrices, Update update) {
  const at::Tensor batch = as_batch(matrices);
  update(batch);
  if (!batch.is_alias_of(matrices)) matrices.copy_(batch.view_as(matrices));
}

// The four dtypes of LAPACK, which are those that the CPU and CUDA factorize. `other`, if given, must have the same.
inline void check_lapack_dtype(const char* name, const at::Tensor& a, const at::Tensor& other = {}) {
  const c10::ScalarType real = c10::toRealValueType(a.scalar_type());
  TORCH_CHECK_NOT_IMPLEMENTED(real == at::kFloat || real == at::kDouble, '"', name, "\" not implemented for '",
                              a.scalar_type(), "'");
  TORCH_CHECK(!other.defined() || other.dtype() == a.dtype(), name,
              ": expected both operands to have the same dtype, but got ", a.scalar_type(), " and ",
              other.scalar_type());
}

}  // namespace torch_vk::ops
