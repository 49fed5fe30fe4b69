// Operators that read a tensor through indices or a mask.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/ops/gather_meta.h>
#include <ATen/ops/index_meta.h>

#include "backend/tensor.h"
#include "kernels/index/index.h"
#include "kernels/index/nonzero.h"
#include "ops/support/indexing.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Selection;

void index(at::TensorIteratorBase& iter, const at::meta::structured_index_Tensor::meta_return_ty& indexed,
           const Tensor& /*self*/, at::IOptTensorListRef /*indices*/) {
  if (indexed.sizes.empty()) {
    iter.tensor(0).copy_(iter.tensor(1));
  } else {
    kernels::gather(advanced_selection("index", iter, 1, indexed.sizes, indexed.strides), iter.tensor(0));
  }
}

void gather(const Tensor& self, int64_t dim, const Tensor& index, bool /*sparse_grad*/, const Tensor& out) {
  if (index.numel() == 0) return;
  kernels::gather(Selection::elements("gather", self, c10::maybe_wrap_dim(dim, self.dim()), index), out);
}

Tensor& gather_into(Tensor& out, const Selection& selection) {
  prepare_out(selection.name, out, selection.origin.sizes(), selection.origin.scalar_type(),
              {&selection.indices[0].positions});
  kernels::gather(selection, out);
  return out;
}

Selection selected_slices(const Tensor& self, int64_t dim, const Tensor& index) {
  check_same_device("index_select", {&self, &index});
  check_index_dtype("index_select", index);
  TORCH_CHECK_INDEX(index.dim() <= 1, "index_select(): Index is supposed to be a vector");
  TORCH_CHECK_INDEX(self.dim() > 0 || index.numel() == 1, "index_select(): Index to scalar can have only 1 value, got ",
                    index.numel(), " value(s)");
  return Selection::slices("index_select", self, c10::maybe_wrap_dim(dim, self.dim()), index_for(self, index));
}

Tensor index_select(const Tensor& self, int64_t dim, const Tensor& index) {
  return kernels::gather(selected_slices(self, dim, index));
}

Tensor& index_select_out(const Tensor& self, int64_t dim, const Tensor& index, Tensor& out) {
  at::assert_no_overlap(out, self);
  return gather_into(out, selected_slices(self, dim, index));
}

Tensor embedding(const Tensor& weight, const Tensor& indices, int64_t /*padding_idx*/, bool /*scale_grad_by_freq*/,
                 bool /*sparse*/) {
  check_same_device("embedding", {&weight, &indices});
  check_index_dtype("embedding", indices);
  TORCH_CHECK(weight.dim() == 2, "embedding: 'weight' must be 2-D, but has shape ", weight.sizes());
  return kernels::gather(Selection::slices("embedding", weight, 0, indices));
}

Selection taken(const Tensor& self, const Tensor& index) {
  check_same_device("take", {&self, &index});
  TORCH_CHECK(index.scalar_type() == at::kLong, "take(): Expected a long tensor for index, but got ",
              index.scalar_type());
  Selection selection = Selection::slices("take", self.reshape(-1), 0, index);
  selection.wraps = true;
  return selection;
}

Tensor take(const Tensor& self, const Tensor& index) { return kernels::gather(taken(self, index)); }

Tensor& take_out(const Tensor& self, const Tensor& index, Tensor& out) {
  at::assert_no_overlap(out, self);
  return gather_into(out, taken(self, index));
}

Selection masked(const Tensor& self, const Tensor& mask) {
  check_same_device("masked_select", {&self, &mask});
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_select: expected BoolTensor for mask, but got ",
              mask.scalar_type());
  const auto [table, flags] = at::expand_outplace(self, mask);
  return Selection::slices("masked_select", table->reshape(-1), 0, kernels::Nonzeros(*flags).positions());
}

Tensor masked_select(const Tensor& self, const Tensor& mask) { return kernels::gather(masked(self, mask)); }

Tensor& masked_select_out(const Tensor& self, const Tensor& mask, Tensor& out) {
  at::assert_no_overlap(out, self);
  at::assert_no_overlap(out, mask);
  return gather_into(out, masked(self, mask));
}

Tensor& nonzero_out(const Tensor& self, Tensor& out) {
  const kernels::Nonzeros nonzeros(self);
  const std::array sizes{nonzeros.count(), self.dim()};
  const bool is_new = out.sizes() != c10::IntArrayRef(sizes);
  prepare_out("nonzero", out, sizes, at::kLong, {&self});
  // As on the CPU, each dimension's coordinates lie together.
  if (is_new) out.as_strided_(sizes, {1, sizes[0]});
  nonzeros.write(out, self.sizes());
  return out;
}

Tensor nonzero(const Tensor& self) {
  Tensor out = empty({0}, self.options().dtype(at::kLong));
  return nonzero_out(self, out);
}

Tensor& nonzero_static_out(const Tensor& self, int64_t size, int64_t fill_value, Tensor& out) {
  TORCH_CHECK(size >= 0, "nonzero_static: 'size' must be an non-negative integer, but got ", size);
  prepare_out("nonzero_static", out, {size, self.dim()}, at::kLong, {&self});
  kernels::Nonzeros(self).write(out.fill_(fill_value), self.sizes());
  return out;
}

Tensor nonzero_static(const Tensor& self, int64_t size, int64_t fill_value) {
  Tensor out = empty({0}, self.options().dtype(at::kLong));
  return nonzero_static_out(self, size, fill_value, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_index_Tensor>(m, "index.Tensor", "index.Tensor_out", index);
  structured<at::meta::structured_gather>(m, "gather", "gather.out", gather);
  m.impl("index_select", index_select);
  m.impl("index_select.out", index_select_out);
  m.impl("embedding", embedding);
  m.impl("take", take);
  m.impl("take.out", take_out);
  m.impl("masked_select", masked_select);
  m.impl("masked_select.out", masked_select_out);
  m.impl("nonzero", nonzero);
  m.impl("nonzero.out", nonzero_out);
  m.impl("nonzero_static", nonzero_static);
  m.impl("nonzero_static.out", nonzero_static_out);
}

}  // namespace torch_vk::ops
