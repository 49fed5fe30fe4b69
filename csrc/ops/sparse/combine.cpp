// Operators that pair the entries of a sparse tensor with those of another tensor: sums, products, masks and selection.
#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/result_type.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "ops/sparse/entries.h"
#include "ops/support/structured.h"

namespace at::native {
// PyTorch exports this, but does not install the header that declares it.
TORCH_API Tensor& _mul_dense_sparse_out(const Tensor& d, const Tensor& s, Tensor& res);
}  // namespace at::native

namespace torch_vk::ops {
namespace {

using at::Tensor;

Tensor scaled_values(const Tensor& coo, const c10::Scalar& alpha, c10::ScalarType dtype) {
  const Tensor values = coo._values().to(dtype);
  return alpha.toComplexDouble() == 1.0 ? values : values.mul(alpha).to(dtype);
}

// In place, this touches only the elements that have entries, which is what makes a sparse optimizer's step cheap.
Tensor& add_to_dense(const Tensor& dense, const Tensor& coo, const c10::Scalar& alpha, Tensor& out) {
  const c10::ScalarType dtype = at::result_type(dense, coo);
  Tensor sum = out.is_same(dense) && dtype == out.scalar_type() ? out : dense.to(dtype, false, /*copy=*/true);
  const Tensor values = scaled_values(coo, alpha, dtype);
  if (coo.sparse_dim() == 0) {
    sum.add_(values.sum(0, /*keepdim=*/false, dtype));
  } else {
    sum.index_put_(coordinates(coo), values, /*accumulate=*/true);
  }
  return sum.is_same(out) ? out : deliver("add", out, sum);
}

Tensor add_entries(const Tensor& a, const Tensor& b, const c10::Scalar& alpha) {
  const c10::ScalarType dtype = at::result_type(a, b);
  const auto alone = [&](const Tensor& coo, const c10::Scalar& factor) {
    return make_coo(coo._indices().clone(), scaled_values(coo, factor, dtype).clone(), coo.sizes(), coo.is_coalesced());
  };
  if (b._nnz() == 0) return alone(a, 1);
  if (a._nnz() == 0) return alone(b, alpha);
  TORCH_CHECK(at::sparse::is_same_density(a, b),
              "add: expected 'self' and 'other' to have same density, but 'self' has ", a.sparse_dim(),
              " sparse dimensions while 'other' has ", b.sparse_dim(), " sparse dimensions");
  const Tensor both = make_coo(at::cat({a._indices(), b._indices()}, 1),
                               at::cat({scaled_values(a, 1, dtype), scaled_values(b, alpha, dtype)}), a.sizes(), false);
  // The second case keeps a gradient that is added to again and again from growing without bound.
  return (a.is_coalesced() && b.is_coalesced()) || both._nnz() > both.numel() ? both.coalesce() : both;
}

Tensor& add(const Tensor& a, const Tensor& b, const c10::Scalar& alpha, Tensor& out) {
  TORCH_CHECK(!a.is_sparse() || b.is_sparse(), "add(sparse, dense) is not supported. Use add(dense, sparse) instead.");
  check_same_device("add", {&a, &b, &out});
  TORCH_CHECK(a.sizes() == b.sizes(), "add: expected 'self' and 'other' to have same size, but self has size ",
              a.sizes(), " while other has size ", b.sizes(), ". Sparse tensors do not broadcast.");
  if (b.layout() == at::kStrided) return add(b.mul(alpha), a, 1, out);
  if (a.layout() == at::kStrided) return add_to_dense(a, b.to_sparse(), alpha, out);
  return deliver("add", out, in_layout_of(a, add_entries(a.to_sparse(), b.to_sparse(), alpha)));
}

Tensor& multiply(const Tensor& a, const Tensor& b, Tensor& out) {
  TORCH_CHECK(out.is_sparse() && (a.is_sparse() || b.is_sparse()),
              "mul: the output must be sparse if and only if an operand is");
  const c10::DeviceGuard guard(out.device());
  if (!a.is_sparse()) return multiply(b, a, out);
  if (!b.is_sparse() || b.dim() == 0) return at::native::_mul_dense_sparse_out(b.to_dense(), a, out);
  if (a.dim() == 0) return multiply(b, a, out);
  check_same_device("mul", {&a, &b});
  const auto sparse_sizes = [](const Tensor& coo) { return coo.sizes().slice(0, coo.sparse_dim()); };
  TORCH_CHECK(a.dim() == b.dim() && sparse_sizes(a) == sparse_sizes(b),
              "mul: expects sparse inputs with equal dimensionality, number of sparse dimensions, and shape of sparse "
              "dimensions, but got shapes ",
              a.sizes(), " and ", b.sizes());
  const Tensor left = a.coalesce();
  const Lookup right = look_up(b, left._indices());
  const Tensor shared = right.counts.nonzero().squeeze(1);
  return deliver("mul", out,
                 make_coo(left._indices().index_select(1, shared),
                          left._values().index_select(0, shared) * right.values.index_select(0, shared),
                          at::infer_size_dimvector(a.sizes(), b.sizes()), /*coalesced=*/true));
}

void check_mask(const char* name, const Tensor& self, const Tensor& mask) {
  check_same_device(name, {&self, &mask});
  TORCH_CHECK(self.sizes() == mask.sizes(), name, "(): operands have incompatible sizes; self has size ", self.sizes(),
              " but mask has size ", mask.sizes());
  TORCH_CHECK(!self.is_sparse() || self.sparse_dim() == mask.sparse_dim(), name,
              "(): the number of sparse dimensions in `self` should match that of the `mask`");
}

// The elements of `self` at the mask's entries, which is also the gradient of `to_dense`.
Tensor sparse_mask(const Tensor& self, const Tensor& mask) {
  check_mask("sparse_mask", self, mask);
  if (self.is_same(mask)) return self;
  const Tensor values = self.is_sparse()        ? look_up(self, mask._indices()).values
                        : mask.sparse_dim() > 0 ? self.index(coordinates(mask))
                                                : self.expand_as(mask._values()).clone();
  return make_coo(mask._indices().clone(), values, mask.sizes(), mask.is_coalesced());
}

// `self` with zeros where the mask has no entry. It is the gradient of masking a sparse tensor.
Tensor project(const Tensor& self, const Tensor& mask, bool accumulates) {
  check_mask("_sparse_mask_projection", self, mask);
  const Tensor counts = for_values(look_up(mask, self._indices()).counts, self._values());
  const Tensor values = accumulates ? self._values().mul(counts).to(self.dtype()) : self._values();
  return make_coo(self._indices().clone(), values.masked_fill(counts.eq(0), 0), self.sizes(), self.is_coalesced());
}

Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  TORCH_CHECK_INDEX(self.dim() > 0, "index_select() cannot be applied to a 0-dim tensor.");
  TORCH_CHECK_INDEX(index.dim() == 1 && index.scalar_type() == at::kLong && index.layout() == at::kStrided,
                    "index_select() argument index must be 1-D strided (non-sparse) long-tensor.");
  check_same_device("index_select", {&self, &index});
  dim = at::maybe_wrap_dim(dim, self.dim());
  at::DimVector sizes(self.sizes());
  const int64_t size = std::exchange(sizes[dim], index.numel());
  if (dim >= self.sparse_dim())
    return make_coo(self._indices(), self._values().index_select(dim - self.sparse_dim() + 1, index), sizes, false);

  const Tensor strays = index.masked_select((index < -size).logical_or_(index >= size));
  TORCH_CHECK_INDEX(strays.numel() == 0, "index_select(): index contains ", strays[0].item<int64_t>(),
                    " that is out of range for tensor of size ", self.sizes(), " at dimension ", dim);
  const Matches matches = match(index.add(index.lt(0), size), self._indices()[dim]);
  const Tensor indices = self._indices().index_select(1, matches.table);
  indices[dim].copy_(matches.keys);
  return make_coo(indices, self._values().index_select(0, matches.table), sizes, /*coalesced=*/false);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("add.out", add);
  m.impl("mul.out", multiply);
  m.impl("sparse_mask", sparse_mask);
  m.impl("_sparse_mask_projection", project);
  m.impl("index_select", index_select);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) { m.impl("add.out", add); }

}  // namespace torch_vk::ops
