// The distinct elements or slices of a tensor.
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "kernels/index/nonzero.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
// The distinct ones, which of them each of the input's is, and how often each occurs.
using Distinct = std::tuple<Tensor, Tensor, Tensor>;

// Whether each element of a row differs from the one before it. The first always does.
Tensor run_starts(const Tensor& rows) {
  Tensor starts = empty(rows.sizes(), rows.options().dtype(at::kBool));
  starts.slice(-1, 0, 1).fill_(true);
  starts.slice(-1, 1).copy_(rows.slice(-1, 1).ne(rows.slice(-1, 0, -1)));
  return starts;
}

// Numbers the runs from zero, and gives each element its run's number. `order`, if any, is what sorted the rows.
Tensor run_numbers(const Tensor& starts, const Tensor& order) {
  const Tensor numbers = starts.cumsum(-1).sub_(1);
  return order.defined() ? empty(numbers.sizes(), numbers.options()).scatter_(-1, order, numbers) : numbers;
}

Distinct collapse_runs(const Tensor& self, int64_t dim, const Tensor& starts, const Tensor& order, bool return_inverse,
                       bool return_counts) {
  const Tensor firsts = kernels::Nonzeros(starts).positions();
  Tensor counts = empty({0}, firsts.options());
  if (return_counts && firsts.numel() > 0)
    counts = firsts.diff(1, 0, {}, at::full({1}, starts.numel(), firsts.options()));
  return {self.index_select(dim, order.defined() ? order.index_select(0, firsts) : firsts),
          return_inverse ? run_numbers(starts, order) : empty({0}, firsts.options()), counts};
}

Distinct distinct_elements(const Tensor& self, bool sorts, bool return_inverse, bool return_counts) {
  const Tensor flat = self.reshape(-1);
  const auto [sequence, order] = sorts ? flat.sort() : std::tuple(flat, Tensor());
  auto [values, inverse, counts] = collapse_runs(flat, 0, run_starts(sequence), order, return_inverse, return_counts);
  return {values, return_inverse ? inverse.view(self.sizes()) : inverse, counts};
}

// One number for each column, that orders the columns as words. Each round replaces the elements of every row by
// their ranks in it, which are small enough that two rows join into one.
Tensor lexicographic_keys(Tensor rows) {
  while (rows.size(0) > 1) {
    const auto [sorted, order] = rows.sort(/*dim=*/-1);
    const Tensor ranks = run_numbers(run_starts(sorted), order);
    rows = ranks.slice(0, 0, std::nullopt, 2).mul(ranks.size(1));
    rows.slice(0, 0, ranks.size(0) / 2).add_(ranks.slice(0, 1, std::nullopt, 2));
  }
  return rows[0];
}

// A slice with a NaN has no place in the order. So it keeps the place in which it came, and the others sort around it.
Distinct keep_unordered_in_place(const Distinct& sorted, int64_t dim) {
  const auto& [values, inverse, counts] = sorted;
  const Tensor ordered = values.isnan().movedim(dim, 0).reshape({counts.numel(), -1}).any(1).logical_not_();
  if (ordered.all().item<bool>()) return sorted;
  const Tensor firsts =
      counts.scatter_reduce(0, inverse, at::arange(inverse.numel(), inverse.options()), "amin", /*include_self=*/false);
  const Tensor places = firsts.argsort();
  places.masked_scatter_(ordered.index_select(0, places), kernels::Nonzeros(ordered).positions());
  return {values.index_select(dim, places), places.argsort().index_select(0, inverse), counts.index_select(0, places)};
}

Distinct distinct_slices(const Tensor& self, int64_t dim, bool sorts) {
  dim = c10::maybe_wrap_dim(dim, self.dim());
  const int64_t count = self.size(dim);
  const auto empty_dims = std::ranges::count(self.sizes(), 0);
  TORCH_CHECK(empty_dims == (count == 0 ? 1 : 0), "unique: along dimension ", dim,
              ", no other may have size 0, but the shape is ", self.sizes());
  if (count == 0) {
    const auto options = self.options().dtype(at::kLong);
    return {self.clone(), empty({0}, options), empty({0}, options)};
  }
  const Tensor columns = self.movedim(dim, -1).reshape({-1, count});
  if (!sorts) return collapse_runs(self, dim, run_starts(columns).any(0), {}, true, true);
  const auto [keys, order] = lexicographic_keys(columns).sort();
  const Distinct sorted = collapse_runs(self, dim, run_starts(keys), order, true, true);
  return self.is_floating_point() ? keep_unordered_in_place(sorted, dim) : sorted;
}

std::tuple<Tensor, Tensor> unique(const Tensor& self, bool /*sorted*/, bool return_inverse) {
  auto [values, inverse, counts] = distinct_elements(self, /*sorts=*/true, return_inverse, false);
  return {values, inverse};
}

Distinct unique_with_counts(const Tensor& self, bool /*sorted*/, bool return_inverse, bool return_counts) {
  return distinct_elements(self, /*sorts=*/true, return_inverse, return_counts);
}

Distinct unique_dim(const Tensor& self, int64_t dim, bool /*sorted*/, bool /*return_inverse*/, bool /*return_counts*/) {
  return distinct_slices(self, dim, /*sorts=*/true);
}

Distinct unique_dim_consecutive(const Tensor& self, int64_t dim, bool /*return_inverse*/, bool /*return_counts*/) {
  return distinct_slices(self, dim, /*sorts=*/false);
}

Distinct unique_consecutive(const Tensor& self, bool return_inverse, bool return_counts, std::optional<int64_t> dim) {
  return dim ? distinct_slices(self, *dim, /*sorts=*/false)
             : distinct_elements(self, /*sorts=*/false, return_inverse, return_counts);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_unique", unique);
  m.impl("_unique2", unique_with_counts);
  m.impl("unique_dim", unique_dim);
  m.impl("unique_dim_consecutive", unique_dim_consecutive);
  m.impl("unique_consecutive", unique_consecutive);
}

}  // namespace torch_vk::ops
