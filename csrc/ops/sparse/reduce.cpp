// Sums, products and softmax along the dimensions of a sparse tensor. They pass over the elements that have no entry.
#include <ATen/TensorOperators.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/SparseTensorUtils.h>
#include <ATen/ops/_log_softmax_backward_data.h>
#include <ATen/ops/_softmax_backward_data.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

#include "ops/sparse/entries.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;

Tensor sum_backward(const Tensor& grad, const Tensor& self, IntArrayRef dims) {
  const Tensor input = self.coalesce();
  const auto summed = at::dim_list_to_bitset(dims, input.dim());
  std::vector<Tensor> kept;
  for (int64_t dim = 0; dim < input.sparse_dim(); ++dim) {
    if (!summed[dim]) kept.push_back(input._indices()[dim]);
  }
  TORCH_CHECK(grad.is_sparse() != kept.empty(),
              "_sparse_sum_backward: the gradient must be sparse unless all sparse dimensions are summed");
  Tensor values = kept.empty() ? grad.unsqueeze(0) : look_up(grad, at::stack(kept)).values;
  for (int64_t dim = input.sparse_dim(); dim < input.dim(); ++dim) {
    if (summed[dim]) values = values.unsqueeze(dim - input.sparse_dim() + 1);
  }
  return make_coo(input._indices().clone(), values.expand_as(input._values()).clone(at::MemoryFormat::Contiguous),
                  input.sizes(), /*coalesced=*/true);
}

Tensor reduce_rows(const Tensor& self, IntArrayRef dims, bool keepdim, c10::ScalarType dtype,
                   std::string_view reduction) {
  TORCH_CHECK(self.layout() == at::kSparseCsr && self.dim() == 2, "Expected a CSR matrix, but got ", self.dim(),
              " dimensions in the layout ", self.layout());
  TORCH_CHECK(keepdim, "reduction operations on CSR tensors with keepdim=False is unsupported");
  const auto reduced = at::dim_list_to_bitset(dims, 2);
  const Tensor coo = self.to_sparse(), indices = coo._indices().clone();
  at::DimVector sizes(self.sizes());
  for (const int64_t dim : {0, 1}) {
    if (!dims.empty() && !reduced[dim]) continue;
    indices[dim].zero_();
    sizes[dim] = 1;
  }
  return in_layout_of(self, merge_entries(make_coo(indices, coo._values().to(dtype), sizes, false), reduction));
}

Tensor sum_rows(const Tensor& self, IntArrayRef dims, bool keepdim, std::optional<at::ScalarType> dtype) {
  const c10::ScalarType given = dtype.value_or(self.scalar_type());
  return reduce_rows(self.to(given), dims, keepdim, c10::isIntegralType(given, true) ? at::kLong : given, "sum");
}

Tensor multiply_rows(const Tensor& self, IntArrayRef dims, bool keepdim, std::optional<at::ScalarType> dtype) {
  return reduce_rows(self, dims, keepdim, dtype.value_or(self.scalar_type()), "prod");
}

// The entries that differ only along one sparse dimension.
class Lines {
 public:
  Lines(const Tensor& coo, int64_t dim) {
    const Tensor indices = coo._indices().clone();
    indices[dim].zero_();
    groups_ = group_entries(flat_positions(indices, coo.sizes()));
  }

  // For each entry, the "sum" or the "amax" of its line.
  Tensor reduce(const Tensor& values, std::string_view reduction) const {
    return at::sparse::new_values_with_size_of(values, groups_.count)
        .scatter_reduce_(0, for_values(groups_.of_entry, values).expand_as(values), values, reduction, false)
        .index_select(0, groups_.of_entry);
  }

 private:
  Groups groups_;
};

template <bool kLog>
Tensor softmax(const Tensor& self, int64_t dim, bool half_to_float) {
  const Tensor input = self.coalesce(), values = half_to_float ? input._values().to(at::kFloat) : input._values();
  TORCH_CHECK_NOT_IMPLEMENTED(values.is_floating_point(), "\"softmax\" not implemented for '", values.scalar_type(),
                              "'");
  const auto with = [&](const Tensor& result) {
    return make_coo(input._indices().clone(), result, input.sizes(), true);
  };
  dim = at::maybe_wrap_dim(dim, input.dim());
  if (const int64_t dense_dim = dim - input.sparse_dim() + 1; dense_dim > 0)
    return with(kLog ? values.log_softmax(dense_dim) : values.softmax(dense_dim));
  const Lines lines(input, dim);
  const Tensor wide = values.to(c10::promoteTypes(values.scalar_type(), at::kFloat));
  const Tensor shifted = wide - lines.reduce(wide, "amax"), powers = shifted.exp(), sums = lines.reduce(powers, "sum");
  return with((kLog ? shifted - sums.log() : powers / sums).to(values.dtype()));
}

template <bool kLog>
Tensor softmax_backward(const Tensor& grad, const Tensor& result, int64_t dim, const Tensor& input) {
  const Tensor output = result.coalesce(), values = output._values();
  const Tensor upstream = look_up(grad, output._indices()).values;
  const auto with = [&](const Tensor& gradient) {
    return make_coo(output._indices().clone(), gradient.to(input.dtype()), output.sizes(), /*coalesced=*/true);
  };
  dim = at::maybe_wrap_dim(dim, output.dim());
  if (const int64_t dense_dim = dim - output.sparse_dim() + 1; dense_dim > 0) {
    const auto backward = kLog ? at::_log_softmax_backward_data : at::_softmax_backward_data;
    return with(backward(upstream, values, dense_dim, values.scalar_type()));
  }
  const Lines lines(output, dim);
  return with(kLog ? upstream - values.exp() * lines.reduce(upstream, "sum")
                   : values * (upstream - lines.reduce(upstream * values, "sum")));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  m.impl("_sparse_sum_backward", sum_backward);
  m.impl("_sparse_softmax", softmax<false>);
  m.impl("_sparse_log_softmax", softmax<true>);
  m.impl("_sparse_softmax_backward_data", softmax_backward<false>);
  m.impl("_sparse_log_softmax_backward_data", softmax_backward<true>);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  m.impl("_sparse_csr_sum.dim_dtype", sum_rows);
  m.impl("_sparse_csr_prod.dim_dtype", multiply_rows);
}

}  // namespace torch_vk::ops
