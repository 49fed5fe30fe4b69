// Sorting, and the statistics that pick from the sorted order.
#include "kernels/sort/sort.h"

#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/sort_meta.h>
#include <ATen/ops/topk_meta.h>

#include "backend/tensor.h"
#include "ops/support/indexing.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using Outputs = std::tuple<Tensor&, Tensor&>;

void sort(const Tensor& self, std::optional<bool> /*stable*/, int64_t dim, bool descending, const Tensor& values,
          const Tensor& indices) {
  kernels::sort(self, c10::maybe_wrap_dim(dim, self.dim()), descending, values, indices);
}

void topk(const Tensor& self, int64_t /*k*/, int64_t dim, bool largest, bool /*sorted*/, const Tensor& values,
          const Tensor& indices) {
  kernels::sort(self, c10::maybe_wrap_dim(dim, self.dim()), largest, values, indices);
}

// Takes one element from each sorted row along `dim`. `choose` gets those rows, as the last dimension, and returns
// where to take it, in a last dimension of size one. It looks no further than the first `limit` of a row.
template <class Choose>
Outputs pick_sorted(const char* name, const Tensor& self, int64_t dim, bool keepdim, Tensor& values, Tensor& indices,
                    Choose choose, int64_t limit = std::numeric_limits<int64_t>::max()) {
  dim = c10::maybe_wrap_dim(dim, self.dim());
  at::native::zero_numel_check_dims(self, dim, name);
  const Tensor rows = self.dim() == 0 ? self.unsqueeze(0) : self.movedim(dim, -1);
  at::DimVector sizes(rows.sizes());
  sizes.back() = std::min(sizes.back(), limit);
  const Tensor sorted = empty(sizes, self.options());
  const Tensor order = empty(sizes, self.options().dtype(at::kLong));
  kernels::sort(rows, rows.dim() - 1, /*descending=*/false, sorted, order);

  sizes.back() = 1;
  const Tensor places = choose(sorted).expand(sizes);
  sizes.pop_back();
  if (keepdim && self.dim() > 0) sizes.insert(sizes.begin() + dim, 1);
  prepare_out(name, values, sizes, self.scalar_type(), {&self});
  prepare_out(name, indices, sizes, at::kLong, {&self});
  return {values.copy_(sorted.gather(-1, places).view(sizes)), indices.copy_(order.gather(-1, places).view(sizes))};
}

Tensor place_in(const Tensor& sorted, int64_t place) { return at::full({}, place, sorted.options().dtype(at::kLong)); }

Outputs kthvalue(const Tensor& self, int64_t k, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  at::native::zero_numel_check_dims(self, c10::maybe_wrap_dim(dim, self.dim()), "kthvalue()");
  TORCH_CHECK(k >= 1 && k <= (self.dim() == 0 ? 1 : self.size(dim)),
              "kthvalue(): selected number k out of range for dimension ", c10::maybe_wrap_dim(dim, self.dim()));
  const auto kth = [&](const Tensor& sorted) { return place_in(sorted, k - 1); };
  return pick_sorted("kthvalue()", self, dim, keepdim, values, indices, kth, k);
}

// NaNs sort last, so a count of the other numbers is also where the first NaN is.
template <bool kSkipsNan>
Tensor middle(const Tensor& sorted) {
  const int64_t length = sorted.size(-1);
  if (!sorted.is_floating_point()) return place_in(sorted, (length - 1) / 2);
  const Tensor numbers = sorted.eq(sorted).sum(-1, /*keepdim=*/true);
  return kSkipsNan ? numbers.sub(1).div(2, "trunc") : numbers.masked_fill(numbers.eq(length), (length - 1) / 2);
}

template <bool kSkipsNan>
Outputs median_along(const Tensor& self, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  return pick_sorted("median()", self, dim, keepdim, values, indices, middle<kSkipsNan>);
}

template <bool kSkipsNan>
Tensor median(const Tensor& self) {
  if (self.numel() == 0)
    return at::full({}, std::numeric_limits<float>::quiet_NaN(), self.options().dtype(at::kFloat)).to(self.dtype());
  Tensor values = empty({}, self.options());
  Tensor indices = empty({}, self.options().dtype(at::kLong));
  return std::get<0>(median_along<kSkipsNan>(self.reshape(-1), 0, false, values, indices));
}

// The end of the first longest run of equal numbers.
Tensor commonest(const Tensor& sorted) {
  const int64_t length = sorted.size(-1);
  const Tensor places = at::arange(length, sorted.options().dtype(at::kLong));
  const Tensor run_numbers = sorted.ne(sorted.roll(1, -1)).cumsum(-1);
  return places.sub(at::searchsorted(run_numbers, run_numbers)).argmax(-1, /*keepdim=*/true);
}

std::tuple<Tensor, Tensor> mode(const Tensor& self, int64_t dim, bool keepdim) {
  Tensor values = empty({0}, self.options());
  Tensor indices = empty({0}, self.options().dtype(at::kLong));
  return pick_sorted("mode()", self, dim, keepdim, values, indices, commonest);
}

Outputs mode_out(const Tensor& self, int64_t dim, bool keepdim, Tensor& values, Tensor& indices) {
  return pick_sorted("mode()", self, dim, keepdim, values, indices, commonest);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_sort_stable, 2>(m, "sort.stable", "sort.values_stable", sort);
  structured<at::meta::structured_topk, 2>(m, "topk", "topk.values", topk);
  m.impl("kthvalue.values", kthvalue);
  m.impl("median", median<false>);
  m.impl("median.dim_values", median_along<false>);
  m.impl("nanmedian", median<true>);
  m.impl("nanmedian.dim_values", median_along<true>);
  m.impl("mode", mode);
  m.impl("mode.values", mode_out);
}

}  // namespace torch_vk::ops
