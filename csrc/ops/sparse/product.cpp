// Matrix products with sparse operands, in any layout and on either side.
#include "kernels/sparse/product.h"

#include <ATen/ExpandUtils.h>
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_convert_indices_from_coo_to_csr.h>
#include <ATen/ops/_convert_indices_from_csr_to_coo.h>
#include <ATen/ops/_sparse_compressed_tensor_unsafe.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/unique_consecutive.h>
#include <torch/library.h>

#include "kernels/launch/dtypes.h"
#include "ops/sparse/entries.h"
#include "ops/support/matrices.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace at::native::sparse {
// PyTorch exports this, but does not install the header that declares it.
TORCH_API void sparse_sampled_addmm_check_inputs(const Tensor& self, const Tensor& mat1, const Tensor& mat2,
                                                 const Scalar& beta, const Scalar& alpha, const Tensor& result);
}  // namespace at::native::sparse

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::Scalar;

bool is_dense(const Tensor& tensor) { return tensor.layout() == at::kStrided; }

void check_factors(const char* name, const Tensor& a, const Tensor& b, int64_t dims) {
  check_same_device(name, {&a, &b});
  for (const Tensor* factor : {&a, &b}) {
    TORCH_CHECK(factor->dim() == dims, name, ": expected ", dims, " dimensions, but got a ", factor->dim(), "D tensor");
    TORCH_CHECK(is_dense(*factor) || factor->dense_dim() == 0, name, ": scalar values expected, got ",
                factor->dense_dim(), "D values");
  }
  TORCH_CHECK(a.size(-1) == b.size(-2) && batch_sizes(a) == batch_sizes(b), name,
              ": mat1 and mat2 shapes cannot be multiplied (", c10::Join("x", a.sizes()), " and ",
              c10::Join("x", b.sizes()), ")");
  TORCH_CHECK(a.dtype() == b.dtype(), name, ": mat1 dtype ", a.scalar_type(), " does not match mat2 dtype ",
              b.scalar_type());
  kernels::check_dtype(name, a.scalar_type(), kernels::kNumbers);
}

// A batch becomes one matrix, with its own along the diagonal. Entries need only be grouped by row, so unlike
// coalescing, this does not wait for the device.
kernels::SparseRows by_rows(const Tensor& sparse) {
  if (sparse.layout() == at::kSparseCsr && sparse.dim() == 2)
    return {sparse.crow_indices(), sparse.col_indices(), sparse.values()};
  const Tensor coo = sparse.to_sparse(), indices = coo._indices();
  Tensor rows = indices[-2], columns = indices[-1], values = coo._values();
  if (coo.dim() == 3) {
    // An index past its own matrix must not land in the next.
    const auto spread = [&](const Tensor& index, int64_t size) {
      return index.add(indices[0], size).masked_fill_((index < 0).logical_or_(index >= size), -1);
    };
    rows = spread(rows, coo.size(1));
    columns = spread(columns, coo.size(2));
  }
  if (!coo.is_coalesced()) {
    Tensor order;
    std::tie(rows, order) = rows.sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
    columns = columns.index_select(0, order);
    values = values.index_select(0, order);
  }
  const int64_t count = c10::multiply_integers(coo.sizes().slice(0, coo.dim() - 1));
  return {at::_convert_indices_from_coo_to_csr(rows, count), columns, values};
}

Tensor multiply_entries(const Tensor& a, const Tensor& b) {
  check_factors("sparse_sparse_matmul", a, b, 2);
  const Tensor left = a.to_sparse(), right = b.to_sparse();
  const Matches pairs = match(left._indices()[1], right._indices()[0]);
  const Tensor indices =
      at::stack({left._indices()[0].index_select(0, pairs.keys), right._indices()[1].index_select(0, pairs.table)});
  const Tensor values = left._values().index_select(0, pairs.keys) * right._values().index_select(0, pairs.table);
  return make_coo(indices, values, {a.size(0), b.size(1)}, /*coalesced=*/false).coalesce();
}

// For matrices or batches of them, of which one is sparse.
Tensor multiply_with_dense(const Tensor& a, const Tensor& b) {
  if (is_dense(a)) return multiply_with_dense(b.transpose(-2, -1), a.mT()).mT().contiguous();
  return kernels::sparse_product(by_rows(a), b.flatten(0, -2)).view(with_last(a.sizes(), {b.size(-1)}));
}

Tensor mm(const Tensor& a, const Tensor& b) {
  check_factors("mm", a, b, 2);
  if (is_dense(a) && is_dense(b)) return a.mm(b);
  if (is_dense(a) || is_dense(b)) return multiply_with_dense(a, b);
  // As on the CPU, compressed columns give compressed rows.
  return in_layout_of(a.layout() == at::kSparseCsc ? a.t() : a, multiply_entries(a, b));
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  check_factors("bmm", a, b, 3);
  TORCH_CHECK(is_dense(a) != is_dense(b), "bmm: one of the operands must be dense");
  return multiply_with_dense(a, b);
}

// beta * addend + alpha * product, in the addend's layout. As in BLAS, an addend whose factor is zero is not read.
Tensor add_product(const Tensor& addend, Tensor product, const Scalar& beta, const Scalar& alpha) {
  check_same_device("addmm", {&addend, &product});
  TORCH_CHECK(addend.dtype() == product.dtype(), "addmm: the addend has the dtype ", addend.scalar_type(),
              ", but the product has ", product.scalar_type());
  TORCH_CHECK(
      is_dense(addend) ? at::is_expandable_to(addend.sizes(), product.sizes()) : addend.sizes() == product.sizes(),
      "addmm: an addend of shape ", addend.sizes(), " does not fit a product of shape ", product.sizes());
  TORCH_CHECK(is_dense(addend) || !is_dense(product), "addmm: expected a strided addend beside a strided factor");
  product = is_dense(addend) ? product.to_dense() : in_layout_of(addend, product.to_sparse());
  if (alpha.toComplexDouble() != 1.0) product.mul_(alpha);
  return beta.toComplexDouble() == 0.0 ? product : product.add_(addend, beta);
}

Tensor addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  return add_product(self, mm(a, b), beta, alpha);
}

Tensor& addmm_out(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha,
                  Tensor& out) {
  return deliver("addmm", out, addmm(self, a, b, beta, alpha));
}

Tensor& addmm_(Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  const Tensor result = addmm(self, a, b, beta, alpha);
  TORCH_CHECK(self.sizes() == result.sizes(), "addmm_: a result of shape ", result.sizes(), " does not fit ",
              self.sizes());
  return deliver("addmm_", self, result);
}

Tensor& addmv_out(const Tensor& self, const Tensor& a, const Tensor& vector, const Scalar& beta, const Scalar& alpha,
                  Tensor& out) {
  TORCH_CHECK(vector.dim() == 1, "addmv: Expected vec to be 1-D");
  return deliver("addmv", out, add_product(self, mm(a, vector.unsqueeze(1)).squeeze(1), beta, alpha));
}

// The product's rows that have entries, as a sparse tensor with one dense dimension.
Tensor hspmm(const Tensor& a, const Tensor& b) {
  check_factors("hspmm", a, b, 2);
  const Tensor coo = a.coalesce();
  const auto [rows, renumbered, counts] = at::unique_consecutive(coo._indices()[0], /*return_inverse=*/true);
  const Tensor offsets = at::_convert_indices_from_coo_to_csr(renumbered, rows.numel());
  return make_coo(rows.unsqueeze(0), kernels::sparse_product({offsets, coo._indices()[1], coo._values()}, b),
                  {a.size(0), b.size(1)}, /*coalesced=*/true);
}

Tensor sampled_addmm(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha) {
  check_same_device("sampled_addmm", {&self, &a, &b});
  at::native::sparse::sparse_sampled_addmm_check_inputs(self, a, b, beta, alpha, self);
  kernels::check_dtype("sampled_addmm", a.scalar_type(), kernels::kInexacts);
  // One pattern may serve a whole batch.
  const auto for_batch = [&](const Tensor& part) {
    at::DimVector sizes(batch_sizes(a));
    sizes.push_back(part.size(-1));
    return part.expand(sizes).clone(at::MemoryFormat::Contiguous);
  };
  const Tensor offsets = for_batch(self.crow_indices()), columns = for_batch(self.col_indices());
  const Tensor indices = at::_convert_indices_from_csr_to_coo(offsets, columns);
  const Tensor matrix = flat_positions(indices.slice(0, 0, -2), a.sizes());
  const Tensor values = kernels::sampled_product(a.flatten(0, -2), indices[-2].add(matrix, a.size(-2)),
                                                 b.mT().flatten(0, -2), indices[-1].add(matrix, b.size(-1)));
  return at::_sparse_compressed_tensor_unsafe(offsets, columns,
                                              add_product(self.values(), values.view_as(columns), beta, alpha),
                                              with_last(a.sizes(), {b.size(-1)}), self.options());
}

Tensor& sampled_addmm_out(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha,
                          Tensor& out) {
  at::native::sparse::sparse_sampled_addmm_check_inputs(self, a, b, beta, alpha, out);
  return deliver("sampled_addmm", out, sampled_addmm(self, a, b, beta, alpha));
}

template <Tensor (*kProduct)(const Tensor&, const Tensor&)>
Tensor& product_out(const Tensor& a, const Tensor& b, Tensor& out) {
  const Tensor product = kProduct(a, b);
  return deliver("mm", out, is_dense(out) ? product.to_dense() : product);
}

void register_products(torch::Library& m) {
  m.impl("mm", mm);
  m.impl("mm.out", product_out<mm>);
  m.impl("bmm", bmm);
  m.impl("bmm.out", product_out<bmm>);
  m.impl("addmm", addmm);
  m.impl("addmm.out", addmm_out);
  m.impl("addmm_", addmm_);
  m.impl("addmv.out", addmv_out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  register_products(m);
  m.impl("_sparse_sparse_matmul", multiply_entries);
  m.impl("hspmm", hspmm);
  m.impl("hspmm.out", product_out<hspmm>);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  register_products(m);
  m.impl("sparse_sampled_addmm", sampled_addmm);
  m.impl("sparse_sampled_addmm.out", sampled_addmm_out);
}

}  // namespace torch_vk::ops
