// Operators that write to a tensor through indices or a mask.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/IndexKernel.h>
#include <ATen/native/IndexingUtils.h>
#include <ATen/native/TensorAdvancedIndexing.h>
#include <ATen/ops/_index_put_impl_native.h>
#include <ATen/ops/index_add_meta.h>
#include <ATen/ops/index_copy_meta.h>
#include <ATen/ops/index_fill_native.h>
#include <ATen/ops/index_reduce_meta.h>
#include <ATen/ops/scatter_add_meta.h>
#include <ATen/ops/scatter_meta.h>
#include <ATen/ops/scatter_reduce_meta.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/index/index.h"
#include "ops/support/indexing.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Combine;
using kernels::Selection;

// `meta` has already checked the name.
Combine combine_for(std::string_view reduce) {
  if (reduce == "add" || reduce == "sum") return Combine::sum;
  if (reduce == "multiply" || reduce == "prod") return Combine::product;
  if (reduce == "mean") return Combine::mean;
  return reduce.ends_with("max") ? Combine::maximum : Combine::minimum;
}

Tensor number_like(const Tensor& tensor, const at::Scalar& value) {
  Tensor number = empty({}, tensor.options());
  kernels::fill(number, value);
  return number;
}

const Tensor& start_from(const Tensor& self, const Tensor& out) {
  if (!out.is_same(self)) kernels::copy(out, self);
  return out;
}

void scatter_elements(const char* name, const Tensor& table, int64_t dim, const Tensor& index, const Tensor& source,
                      Combine combine, bool include_self = true) {
  if (index.numel() == 0) return;
  // The source may be larger than the index, and either may be a number beside a vector.
  const at::DimVector strides =
      source.dim() == index.dim() ? at::DimVector(source.strides()) : at::DimVector(index.dim(), 0);
  kernels::scatter(Selection::elements(name, table, c10::maybe_wrap_dim(dim, table.dim()), index),
                   source.as_strided(index.sizes(), strides), combine, include_self);
}

void scatter(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, const Tensor& out) {
  scatter_elements("scatter", start_from(self, out), dim, index, source, Combine::replace);
}

void scatter_value(const Tensor& self, int64_t dim, const Tensor& index, const at::Scalar& value, const Tensor& out) {
  scatter(self, dim, index, number_like(self, value), out);
}

void scatter_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, const Tensor& out) {
  scatter_elements("scatter_add", start_from(self, out), dim, index, source, Combine::sum);
}

void scatter_with(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                  const Tensor& out) {
  scatter_elements("scatter", start_from(self, out), dim, index, source, combine_for(reduce));
}

void scatter_value_with(const Tensor& self, int64_t dim, const Tensor& index, const at::Scalar& value,
                        std::string_view reduce, const Tensor& out) {
  scatter_with(self, dim, index, number_like(self, value), reduce, out);
}

void scatter_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source, std::string_view reduce,
                    bool include_self, const Tensor& out) {
  scatter_elements("scatter_reduce", start_from(self, out), dim, index, source, combine_for(reduce), include_self);
}

void scatter_slices(const char* name, const Tensor& table, int64_t dim, const Tensor& index, const Tensor& source,
                    Combine combine, bool include_self = true) {
  const Selection selection = Selection::slices(name, table, dim, index_for(table, index));
  TORCH_CHECK(source.numel() == selection.origin.numel(), name, ": the source has shape ", source.sizes(),
              ", but the index selects ", selection.origin.sizes());
  kernels::scatter(selection, source.reshape(selection.origin.sizes()), combine, include_self);
}

void index_copy(const at::meta::structured_index_copy::meta_return_ty& wrapped, const Tensor& self, int64_t /*dim*/,
                const Tensor& index, const Tensor& source, const Tensor& out) {
  scatter_slices("index_copy", start_from(self, out), wrapped.dim, index, source, Combine::replace);
}

void index_add(const at::meta::structured_index_add::meta_return_ty& wrapped, const Tensor& self, int64_t /*dim*/,
               const Tensor& index, const Tensor& source, const at::Scalar& alpha, const Tensor& out) {
  const Tensor scaled = alpha.toComplexDouble() == 1.0 ? source : source.mul(number_like(source, alpha));
  scatter_slices("index_add", start_from(self, out), wrapped.dim, index, scaled, Combine::sum);
}

void index_reduce(const at::meta::structured_index_reduce::meta_return_ty& wrapped, const Tensor& self, int64_t /*dim*/,
                  const Tensor& index, const Tensor& source, std::string_view reduce, bool include_self,
                  const Tensor& out) {
  scatter_slices("index_reduce", start_from(self, out), wrapped.dim, index, source, combine_for(reduce), include_self);
}

void index_fill(at::TensorIterator& iter, int64_t /*dim*/, int64_t size, int64_t stride, const at::Scalar& value) {
  const Tensor& origin = iter.tensor(0);
  TORCH_CHECK_INDEX(size > 0 || iter.numel() == 0,
                    "index_fill: every index is out of bounds for a dimension with size 0");
  kernels::scatter({.name = "index_fill",
                    .origin = origin,
                    .indices = {{.positions = iter.tensor(1), .size = size, .stride = stride}},
                    .wraps = true},
                   number_like(origin, value));
}

// What `table[indices]` picks. The indices' common shape takes the place of the dimensions that they index, or comes
// first if those are not adjacent.
Selection selection_by(Tensor table, const c10::List<std::optional<Tensor>>& given) {
  at::native::checkIndexTensorTypes(given, /*allow_int=*/true);
  std::vector<Tensor> indices = at::native::expandTensors(table, given, /*ensure_same_device=*/true);
  try {
    indices = at::expand_outplace(indices);
  } catch (const c10::Error& error) {
    TORCH_CHECK_INDEX(false, "index_put_: shape mismatch: indexing tensors could not be broadcast together. ",
                      error.msg());
  }
  indices.resize(table.dim());
  if (!at::native::hasContiguousSubspace(indices))
    std::tie(table, indices) = at::native::transposeToFront(table, indices);

  Selection selection{.name = "index_put_", .origin = table, .wraps = true};
  for (int64_t dim = table.dim() - 1; dim >= 0; --dim) {
    if (!indices[dim].defined()) continue;
    const Selection slices = Selection::slices(selection.name, table, dim, indices[dim].to(at::kLong));
    selection.origin = slices.origin;
    selection.indices.push_back(slices.indices[0]);
    // The earlier indices share this one's shape, so they see the table without its dimension. If that has no slice,
    // they are empty too, and a stand-in gives the shape.
    at::DimVector sizes(table.sizes());
    sizes.erase(sizes.begin() + dim);
    table = table.size(dim) > 0 ? table.select(dim, 0) : empty({}, table.options()).expand(sizes);
  }
  return selection;
}

void put_selected(const Selection& selection, const Tensor& values, bool accumulate) {
  if (selection.indices.empty()) {
    accumulate ? selection.origin.add_(values) : selection.origin.copy_(values);
  } else {
    kernels::scatter(selection, values, accumulate ? Combine::sum : Combine::replace);
  }
}

void index_put(at::TensorIterator& iter, c10::IntArrayRef sizes, c10::IntArrayRef strides, bool accumulate) {
  put_selected(advanced_selection("index_put_", iter, 0, sizes, strides), iter.tensor(1), accumulate);
}

// ATen comes this way, before it has looked at the indices, for sums and in deterministic mode.
void index_put_in_order(Tensor& self, const c10::List<std::optional<Tensor>>& indices, const Tensor& values,
                        bool accumulate, bool /*unsafe*/) {
  const Selection selection = selection_by(self, indices);
  TORCH_CHECK(at::is_expandable_to(values.sizes(), selection.origin.sizes()),
              "index_put_: shape mismatch: value tensor of shape ", values.sizes(),
              " cannot be broadcast to indexing result of shape ", selection.origin.sizes());
  TORCH_CHECK(values.scalar_type() == self.scalar_type(), "index_put_: the destination is ", self.scalar_type(),
              " but the source is ", values.scalar_type(), ". Convert the source.");
  put_selected(selection, values, accumulate);
}

Tensor& put_(Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  check_same_device("put_", {&self, &index, &source});
  TORCH_CHECK(index.scalar_type() == at::kLong, "put_(): Expected a long tensor for index, but got ",
              index.scalar_type());
  TORCH_CHECK(self.scalar_type() == source.scalar_type(),
              "put_(): self and source expected to have the same dtype, but got ", self.scalar_type(), " and ",
              source.scalar_type());
  TORCH_CHECK_INDEX(source.numel() == index.numel(),
                    "put_(): Expected source and index to have the same number of elements, but got ", source.numel(),
                    " and ", index.numel());
  at::assert_no_internal_overlap(self);
  at::assert_no_overlap(self, index);
  at::assert_no_overlap(self, source);
  const Tensor flat = self.reshape(-1);
  Selection selection = Selection::slices("put_", flat, 0, index);
  selection.wraps = true;
  put_selected(selection, source.reshape(index.sizes()), accumulate);
  return flat.is_alias_of(self) ? self : self.copy_(flat.view(self.sizes()));
}

// A running count of the mask says which element of the source each takes, so nothing waits for the device.
Tensor& masked_scatter_(Tensor& self, const Tensor& mask, const Tensor& source) {
  check_same_device("masked_scatter_", {&self, &mask, &source});
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_scatter_ only supports boolean masks, but got mask with dtype ",
              mask.scalar_type());
  TORCH_CHECK(self.scalar_type() == source.scalar_type(),
              "masked_scatter_: expected self and source to have same dtypes but got ", self.scalar_type(), " and ",
              source.scalar_type());
  at::assert_no_internal_overlap(self);
  const Tensor flags = at::expand_inplace(self, mask, "masked_scatter_")->reshape(-1);
  if (source.numel() == 0) {
    TORCH_CHECK_INDEX(!flags.any().item<bool>(), "masked_scatter_: the source is empty, but the mask selects elements");
    return self;
  }
  const Tensor ranks = flags.cumsum(0).sub_(1).mul_(flags).view(self.sizes());
  const Tensor values = kernels::gather(Selection::slices("masked_scatter_", source.reshape(-1), 0, ranks));
  return self.copy_(values.where(mask, self));
}

Tensor embedding_dense_backward(const Tensor& grad, const Tensor& indices, int64_t rows, int64_t padding_idx,
                                bool scale_grad_by_freq) {
  check_same_device("embedding_backward", {&grad, &indices});
  check_index_dtype("embedding_backward", indices);
  Tensor grad_weight = empty({rows, grad.size(-1)}, grad.options());
  kernels::fill(grad_weight, 0);
  const Selection selection = Selection::slices("embedding_backward", grad_weight, 0, indices);
  kernels::scatter(selection, grad.reshape(selection.origin.sizes()), scale_grad_by_freq ? Combine::mean : Combine::sum,
                   /*include_self=*/false);
  if (padding_idx >= 0 && padding_idx < rows) kernels::fill(grad_weight[padding_idx], 0);
  return grad_weight;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using namespace at::meta;
  structured<structured_scatter_src>(m, "scatter.src", "scatter.src_out", scatter);
  structured<structured_scatter_value>(m, "scatter.value", "scatter.value_out", scatter_value);
  structured<structured_scatter_reduce>(m, "scatter.reduce", "scatter.reduce_out", scatter_with);
  structured<structured_scatter_value_reduce>(m, "scatter.value_reduce", "scatter.value_reduce_out",
                                              scatter_value_with);
  structured<structured_scatter_add>(m, "scatter_add", "scatter_add.out", scatter_add);
  structured<structured_scatter_reduce_two>(m, "scatter_reduce.two", "scatter_reduce.two_out", scatter_reduce);
  structured<structured_index_copy>(m, "index_copy", "index_copy.out", index_copy);
  structured<structured_index_add>(m, "index_add", "index_add.out", index_add);
  structured<structured_index_reduce>(m, "index_reduce", "index_reduce.out", index_reduce);
  m.impl("index_fill_.int_Scalar",
         static_cast<Tensor& (*)(Tensor&, int64_t, const Tensor&, const at::Scalar&)>(at::native::index_fill_));
  m.impl("index_fill_.int_Tensor",
         static_cast<Tensor& (*)(Tensor&, int64_t, const Tensor&, const Tensor&)>(at::native::index_fill_));
  m.impl("_index_put_impl_", at::native::_index_put_impl_);
  m.impl("put_", put_);
  m.impl("masked_scatter_", masked_scatter_);
  m.impl("embedding_dense_backward", embedding_dense_backward);
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(index_fill_stub, &torch_vk::ops::index_fill)
REGISTER_PRIVATEUSE1_DISPATCH(index_put_stub, &torch_vk::ops::index_put)
REGISTER_PRIVATEUSE1_DISPATCH(index_put_with_sort_stub, &torch_vk::ops::index_put_in_order)
}  // namespace at::native
