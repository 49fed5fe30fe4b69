// Making, copying and taking apart sparse COO tensors. One is a pair of dense tensors, its indices and its values, so
// ATen's own code serves any device. An operator that this folder lacks is refused by backend/fallback.cpp.
#include <ATen/ops/_coalesced_native.h>
#include <ATen/ops/_indices_native.h>
#include <ATen/ops/_nnz_native.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_and_tensors_native.h>
#include <ATen/ops/_sparse_coo_tensor_with_dims_native.h>
#include <ATen/ops/_values_native.h>
#include <ATen/ops/clone_native.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/copy_sparse_to_sparse_native.h>
#include <ATen/ops/dense_dim_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/empty_native.h>
#include <ATen/ops/indices_native.h>
#include <ATen/ops/is_coalesced_native.h>
#include <ATen/ops/resize_as_sparse_native.h>
#include <ATen/ops/sparse_dim_native.h>
#include <ATen/ops/sparse_resize_and_clear_native.h>
#include <ATen/ops/sparse_resize_native.h>
#include <ATen/ops/values_native.h>
#include <ATen/ops/zero_native.h>
#include <ATen/ops/zeros_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;

// ATen makes every sparse tensor on the current device, whichever it is asked for. Hence the guards.

Tensor with_dims(int64_t sparse_dim, int64_t dense_dim, IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> device, std::optional<bool> pin_memory) {
  const c10::OptionalDeviceGuard guard(device);
  return at::native::new_with_dims_sparse(sparse_dim, dense_dim, sizes, dtype, layout, device, pin_memory);
}

Tensor with_tensors(int64_t sparse_dim, int64_t dense_dim, c10::SymIntArrayRef sizes, const Tensor& indices,
                    const Tensor& values, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                    std::optional<at::Device> device, std::optional<bool> pin_memory, std::optional<bool> coalesced) {
  check_same_device("sparse_coo_tensor", {&values, &indices});
  const c10::DeviceGuard guard(values.device());
  return at::native::new_with_dims_and_tensor_sparse_symint(sparse_dim, dense_dim, sizes, indices, values, dtype,
                                                            layout, device, pin_memory, coalesced);
}

Tensor empty_sparse(IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                    std::optional<at::Device> device, std::optional<bool> pin_memory,
                    std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::native::empty_sparse(sizes, dtype, layout, device, pin_memory, format);
}

Tensor clone(const Tensor& self, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(self.device());
  // ATen refuses every format, even the one that a parameter's `deepcopy` passes.
  return at::native::clone_sparse(self, format == at::MemoryFormat::Preserve ? std::nullopt : format);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("_sparse_coo_tensor_with_dims", with_dims);
  m.impl("_sparse_coo_tensor_with_dims_and_tensors", with_tensors);
  m.impl("empty.memory_format", empty_sparse);
  m.impl("empty_like", at::native::empty_like_sparse_coo);
  m.impl("zeros.out", at::native::zeros_sparse_out);
  m.impl("zero_", at::native::zero_sparse_);

  m.impl("clone", clone);
  m.impl("copy_", at::native::copy_sparse_wrapper_);
  m.impl("copy_sparse_to_sparse_", at::native::copy_sparse_);
  m.impl("sparse_resize_", at::native::sparse_resize_);
  m.impl("sparse_resize_and_clear_", at::native::sparse_resize_and_clear_);
  m.impl("resize_as_sparse_", at::native::resize_as_sparse_);

  m.impl("sparse_dim", at::native::sparse_dim_sparse);
  m.impl("dense_dim", at::native::dense_dim_sparse);
  m.impl("_dimI", at::native::sparse_dim_sparse);
  m.impl("_dimV", at::native::dense_dim_sparse);
  m.impl("_nnz", at::native::_nnz_sparse);
  m.impl("is_coalesced", at::native::is_coalesced_sparse);
  m.impl("_coalesced_", at::native::_coalesced_sparse_);
  m.impl("indices", at::native::indices_sparse);
  m.impl("_indices", at::native::_indices_sparse);
  m.impl("values", at::native::values_sparse);
  m.impl("_values", at::native::_values_sparse);
}

}  // namespace torch_vk::ops
