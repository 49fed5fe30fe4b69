// Between dense, COO and coalesced COO tensors.
#include <ATen/native/DispatchStub.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_to_sparse_native.h>
#include <ATen/ops/_unique.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <numeric>

#include "ops/support/structured.h"

namespace at::native {
// PyTorch exports this stub, but does not install the header that declares it.
DECLARE_DISPATCH(Tensor (*)(const Tensor&, IntArrayRef), flatten_indices_stub)
}  // namespace at::native

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;

// Each entry's position in the sparse dimensions, were they one.
Tensor flatten_indices(const Tensor& indices, IntArrayRef sizes) {
  at::DimVector dims(indices.size(0));
  std::iota(dims.begin(), dims.end(), 0);
  return at::sparse::flatten_indices_by_dims(indices, sizes, dims);
}

// An index for each sparse dimension. Unlike a flat one, each is checked against its own size.
c10::List<std::optional<Tensor>> coordinates(const Tensor& sparse) {
  c10::List<std::optional<Tensor>> rows;
  for (const Tensor& row : sparse._indices().unbind()) rows.push_back(row);
  return rows;
}

Tensor coalesce(const Tensor& self) {
  if (self._nnz() < 2) return self.clone()._coalesced_(true);
  const Tensor indices = self._indices(), values = self._values();
  const auto [positions, slots] = at::_unique(flatten_indices(indices, self.sizes()), true, /*return_inverse=*/true);
  const int64_t count = positions.numel();
  return at::_sparse_coo_tensor_unsafe(
      indices.new_empty({self.sparse_dim(), count}).index_copy_(1, slots, indices),
      at::sparse::new_values_with_size_of(values, count).zero_().index_add_(0, slots, values), self.sizes(),
      self.options(), /*is_coalesced=*/true);
}

Tensor to_dense(const Tensor& self, std::optional<at::ScalarType> dtype, std::optional<bool> /*masked_grad*/) {
  TORCH_CHECK(!dtype.has_value(), "dtype argument is not supported by sparse_to_dense");
  const Tensor values = self._values();
  if (self.sparse_dim() == 0) return values.sum(0, /*keepdim=*/false, values.scalar_type());
  return values.new_zeros(self.sizes()).index_put_(coordinates(self), values, /*accumulate=*/true);
}

// The elements of `self` at the mask's entries, which is also the gradient of `to_dense`.
Tensor sparse_mask(const Tensor& self, const Tensor& mask) {
  TORCH_CHECK_NOT_IMPLEMENTED(!self.is_sparse(),
                              "sparse_mask: \"vk\" masks only dense tensors. Call to_dense() first.");
  check_same_device("sparse_mask", {&self, &mask});
  TORCH_CHECK(self.sizes() == mask.sizes(), "sparse_mask: the tensor has shape ", self.sizes(), ", but the mask has ",
              mask.sizes());
  const Tensor values = mask.sparse_dim() > 0 ? self.index(coordinates(mask)) : self.expand_as(mask._values()).clone();
  return at::_sparse_coo_tensor_unsafe(mask._indices().clone(), values, mask.sizes(),
                                       self.options().layout(at::kSparse), mask.is_coalesced());
}

Tensor to_sparse(const Tensor& self, int64_t sparse_dim) {
  const c10::DeviceGuard guard(self.device());
  return at::native::dense_to_sparse(self, sparse_dim);
}

Tensor to_layout(const Tensor& self, std::optional<at::Layout> layout, at::OptionalIntArrayRef block_size,
                 std::optional<int64_t> dense_dim) {
  return at::native::dense_to_sparse(self, layout, block_size, dense_dim);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_to_sparse.sparse_dim", to_sparse);
  m.impl("_to_sparse", to_layout);
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(flatten_indices);
  m.impl("_coalesce", coalesce);
  m.impl("_to_dense", to_dense);
  m.impl("sparse_mask", sparse_mask);
}

}  // namespace torch_vk::ops
