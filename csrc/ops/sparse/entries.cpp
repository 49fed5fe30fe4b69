#include "ops/sparse/entries.h"

#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/native/Resize.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>
#include <ATen/ops/_unique.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/repeat_interleave.h>
#include <ATen/ops/searchsorted.h>

#include <numeric>

#include "ops/support/structured.h"

namespace torch_vk::ops {

using at::Tensor;
using at::sparse_csr::get_sparse_csr_impl;

namespace {

// Where each key's run of equal numbers begins in a sorted sequence, and its length.
std::pair<Tensor, Tensor> find_runs(const Tensor& sorted, const Tensor& keys) {
  const Tensor first = at::searchsorted(sorted, keys);
  return {first, at::searchsorted(sorted, keys, /*out_int32=*/false, /*right=*/true).sub_(first)};
}

}  // namespace

Tensor make_coo(const Tensor& indices, const Tensor& values, c10::IntArrayRef sizes, bool coalesced) {
  return at::_sparse_coo_tensor_unsafe(indices, values, sizes, values.options().layout(at::kSparse), coalesced);
}

Tensor in_layout_of(const Tensor& model, const Tensor& coo) {
  if (model.layout() == at::kSparse) return coo;
  TORCH_CHECK_NOT_IMPLEMENTED(model.layout() == at::kSparseCsr || model.layout() == at::kSparseCsc,
                              "\"vk\" cannot give this result in the layout ", model.layout(),
                              ". Convert the operands with to_sparse() or to_dense() first.");
  Tensor result = coo.to_sparse(model.layout());
  const auto [compressed, plain] = at::sparse_csr::getCompressedPlainIndices(result);
  const c10::ScalarType dtype = at::sparse_csr::getIndexDtype(model);
  get_sparse_csr_impl(result)->set_member_tensors(compressed.to(dtype), plain.to(dtype), result.values(), coo.sizes());
  return result;
}

Tensor& deliver(std::string_view name, Tensor& out, const Tensor& result) {
  check_same_device(name, {&result, &out});
  TORCH_CHECK(out.layout() == result.layout(), name, ": expected the output to have the layout ", result.layout(),
              ", but got ", out.layout());
  TORCH_CHECK(c10::canCast(result.scalar_type(), out.scalar_type()), "Can't convert result type ", result.scalar_type(),
              " to output ", out.scalar_type(), " in ", name, " operation");
  if (out.layout() == at::kStrided) {
    at::native::resize_output(out, result.sizes());
    return out.copy_(result);
  }
  if (out.is_sparse()) {
    const Tensor indices = result._indices(), values = result._values().to(out.dtype());
    at::sparse::get_sparse_impl(out)->raw_resize_(result.sparse_dim(), result.dense_dim(), result.sizes());
    at::sparse::alias_into_sparse(out, indices, values);
    return out._coalesced_(result.is_coalesced());
  }
  const auto [compressed, plain] = at::sparse_csr::getCompressedPlainIndices(result);
  get_sparse_csr_impl(out)->set_member_tensors(compressed, plain, result.values().to(out.dtype()), result.sizes());
  return out;
}

Tensor flat_positions(const Tensor& indices, c10::IntArrayRef sizes) {
  at::DimVector dims(indices.size(0));
  std::iota(dims.begin(), dims.end(), 0);
  return at::sparse::flatten_indices_by_dims(indices, sizes, dims);
}

c10::List<std::optional<Tensor>> coordinates(const Tensor& coo) {
  c10::List<std::optional<Tensor>> rows;
  for (const Tensor& row : coo._indices().unbind()) rows.push_back(row);
  return rows;
}

Groups group_entries(const Tensor& positions) {
  const auto [distinct, of_entry] = at::_unique(positions, /*sorted=*/true, /*return_inverse=*/true);
  return {of_entry, distinct.numel()};
}

Tensor merge_entries(const Tensor& coo, std::string_view reduction) {
  const Tensor indices = coo._indices(), values = coo._values();
  const Groups groups = group_entries(flat_positions(indices, coo.sizes()));
  const Tensor merged = at::sparse::new_values_with_size_of(values, groups.count);
  if (reduction == "sum") {
    merged.zero_().index_add_(0, groups.of_entry, values);
  } else {
    merged.scatter_reduce_(0, for_values(groups.of_entry, values).expand_as(values), values, reduction,
                           /*include_self=*/false);
  }
  return make_coo(indices.new_empty({coo.sparse_dim(), groups.count}).index_copy_(1, groups.of_entry, indices), merged,
                  coo.sizes(), /*coalesced=*/true);
}

Tensor for_values(const Tensor& per_entry, const Tensor& values) {
  at::DimVector sizes(values.dim(), 1);
  sizes[0] = per_entry.numel();
  return per_entry.view(sizes);
}

Lookup look_up(const Tensor& coo, const Tensor& indices) {
  const Tensor keys = flat_positions(indices, coo.sizes());
  if (coo._nnz() == 0)
    return {at::sparse::new_values_with_size_of(coo._values(), keys.numel()).zero_(), keys.new_zeros(keys.sizes())};
  const Tensor table = coo.coalesce();
  auto [first, counts] = find_runs(flat_positions(table._indices(), coo.sizes()), keys);
  const Tensor values = table._values().index_select(0, first.clamp_max_(table._nnz() - 1));
  values.masked_fill_(for_values(counts.eq(0), values), 0);
  if (table._nnz() < coo._nnz())
    counts = find_runs(std::get<0>(flat_positions(coo._indices(), coo.sizes()).sort()), keys).second;
  return {values, counts};
}

Matches match(const Tensor& keys, const Tensor& table) {
  const auto [sorted, order] = table.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  const auto [first, counts] = find_runs(sorted, keys.contiguous());
  const Tensor key_of_pair = at::repeat_interleave(counts);
  // A pair's place in `sorted` is as far past its run's start as the pair is past its key's first one.
  const Tensor shifts = first - counts.cumsum(0) + counts;
  const Tensor places = at::arange(key_of_pair.numel(), first.options()).add_(shifts.index_select(0, key_of_pair));
  return {key_of_pair, order.index_select(0, places)};
}

}  // namespace torch_vk::ops
