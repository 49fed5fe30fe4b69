// Between dense tensors, coordinates, coalesced coordinates and compressed rows.
#include <ATen/native/DispatchStub.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/_convert_indices_from_coo_to_csr_meta.h>
#include <ATen/ops/_convert_indices_from_csr_to_coo_meta.h>
#include <ATen/ops/_validate_compressed_sparse_indices.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <torch/library.h>

#include "ops/sparse/entries.h"
#include "ops/support/structured.h"

namespace at::native {
// PyTorch exports this stub, but does not install the header that declares it.
DECLARE_DISPATCH(Tensor (*)(const Tensor&, IntArrayRef), flatten_indices_stub)
}  // namespace at::native

namespace torch_vk::ops {
namespace {

using at::Tensor;

Tensor coalesce(const Tensor& self) {
  return self._nnz() < 2 ? self.clone()._coalesced_(true) : merge_entries(self, "sum");
}

Tensor to_dense(const Tensor& self, std::optional<at::ScalarType> dtype, std::optional<bool> /*masked_grad*/) {
  TORCH_CHECK(!dtype.has_value(), "dtype argument is not supported by sparse_to_dense");
  const Tensor values = self._values();
  if (self.sparse_dim() == 0) return values.sum(0, /*keepdim=*/false, values.scalar_type());
  return values.new_zeros(self.sizes()).index_put_(coordinates(self), values, /*accumulate=*/true);
}

void compress_rows(const Tensor& rows, int64_t size, bool /*out_int32*/, const Tensor& offsets) {
  const Tensor sorted = rows.reshape(-1).contiguous();
  offsets.copy_(at::searchsorted(sorted, at::arange(size + 1, rows.options().dtype(at::kLong))));
}

void expand_rows(const Tensor& offsets, const Tensor& columns, bool /*out_int32*/, bool transpose,
                 const Tensor& indices) {
  if (indices.numel() == 0) return;
  const int64_t batch_dims = columns.dim() - 1, entries = columns.size(-1);
  const Tensor numbers = at::arange(entries, offsets.options()).expand_as(columns).contiguous();
  const Tensor rows = at::searchsorted(offsets.contiguous(), numbers, /*out_int32=*/false, /*right=*/true).sub_(1);
  indices[batch_dims + (transpose ? 1 : 0)].copy_(rows.flatten());
  indices[batch_dims + (transpose ? 0 : 1)].copy_(columns.flatten());
  if (batch_dims == 0) return;
  const Tensor batches = at::sparse::full_coo_indices(columns.sizes().slice(0, batch_dims), indices.options());
  indices.slice(0, 0, batch_dims).unflatten(1, {batches.size(1), entries}).copy_(batches.unsqueeze(2));
}

// The caller has asked to wait for the answer, and gets the CPU's messages.
void check_compressed_indices(bool of_rows, const Tensor& compressed, const Tensor& plain, int64_t compressed_size,
                              int64_t plain_size, int64_t entries) {
  at::_validate_compressed_sparse_indices(of_rows, compressed.cpu(), plain.cpu(), compressed_size, plain_size, entries);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured__convert_indices_from_coo_to_csr>(
      m, "_convert_indices_from_coo_to_csr", "_convert_indices_from_coo_to_csr.out", compress_rows);
  structured<at::meta::structured__convert_indices_from_csr_to_coo>(
      m, "_convert_indices_from_csr_to_coo", "_convert_indices_from_csr_to_coo.out", expand_rows);
  m.impl("_validate_compressed_sparse_indices", check_compressed_indices);
}

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  at::native::flatten_indices_stub.set_privateuse1_dispatch_ptr(flat_positions);
  m.impl("_coalesce", coalesce);
  m.impl("_to_dense", to_dense);
}

}  // namespace torch_vk::ops
