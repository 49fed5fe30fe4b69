// Counts of elements in bins.
#include <ATen/ops/full.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "backend/tensor.h"
#include "kernels/elementwise.h"
#include "kernels/index.h"
#include "ops/indexing.h"

namespace torch_vk {
namespace {

using at::Tensor;
using kernels::Combine;
using kernels::Selection;

// Additions to one address take turns, so with many elements to a bin, every bin gets this many counters.
constexpr int64_t kCounters = 256;

// `positions` is a vector of bin numbers.
Tensor count_bins(const char* name, const Tensor& positions, int64_t bins) {
  const auto options = positions.options().dtype(at::kLong);
  const Tensor one = at::full({}, 1, options);
  if (positions.numel() < kCounters * kCounters || bins > positions.numel() / kCounters) {
    Tensor counts = at::zeros({bins}, options);
    kernels::scatter(Selection::slices(name, counts, 0, positions), one, Combine::sum);
    return counts;
  }
  const Tensor counters = at::zeros({bins, kCounters}, options);
  const int64_t whole = positions.numel() / kCounters * kCounters;
  for (const Tensor& part :
       {positions.slice(0, 0, whole).reshape({-1, kCounters}), positions.slice(0, whole).unsqueeze(0)}) {
    kernels::scatter(Selection::elements(name, counters, 0, part), one, Combine::sum);
  }
  return counters.sum(1);
}

Tensor bincount(const Tensor& self, const std::optional<Tensor>& optional_weights, int64_t minlength) {
  const Tensor weights = optional_weights.value_or(Tensor());
  check_same_device("bincount", {&self, &weights});
  check_dtype("bincount", self.scalar_type(), kIntegers);
  TORCH_CHECK(minlength >= 0, "bincount: minlength should be >= 0, but got ", minlength);
  TORCH_CHECK(self.dim() == 1, "bincount only supports 1-d non-negative integral inputs.");
  if (self.numel() == 0) return at::zeros({minlength}, self.options().dtype(at::kLong));
  TORCH_CHECK(!weights.defined() || weights.sizes() == self.sizes(),
              "bincount: weights should be 1-d and have the same length as input");
  const auto [lowest, highest] = self.aminmax();
  TORCH_CHECK(lowest.item<int64_t>() >= 0, "bincount only supports 1-d non-negative integral inputs.");
  const auto last = highest.item<int64_t>();
  TORCH_CHECK(last < std::numeric_limits<int64_t>::max(), "bincount: the largest input, ", last,
              ", needs too many bins");
  const int64_t bins = std::max(last + 1, minlength);
  const Tensor positions = self.scalar_type() == at::kInt ? self : self.to(at::kLong);
  if (!weights.defined()) return count_bins("bincount", positions, bins);
  const Tensor terms = weights.scalar_type() == at::kFloat ? weights : weights.to(at::kDouble);
  return at::zeros({bins}, terms.options()).index_add_(0, positions, terms);
}

// Equal limits mean those of the data.
std::pair<at::Scalar, at::Scalar> range_of(const Tensor& self, at::Scalar low, at::Scalar high) {
  if (low.toDouble() == high.toDouble() && self.numel() > 0) {
    const auto [lowest, highest] = self.aminmax();
    low = lowest.item();
    high = highest.item();
  }
  if (low.toDouble() == high.toDouble()) {
    if (low.isIntegral(/*includeBool=*/true)) return {low.toLong() - 1, high.toLong() + 1};
    return {low.toDouble() - 1, high.toDouble() + 1};
  }
  TORCH_CHECK(std::isfinite(low.toDouble()) && std::isfinite(high.toDouble()), "torch.histc: range of [", low, ", ",
              high, "] is not finite");
  TORCH_CHECK(low.toDouble() < high.toDouble(), "torch.histc: max must be larger than min");
  return {low, high};
}

// Integers are accepted as on CUDA, since libraries count with them.
Tensor histc(const Tensor& self, int64_t bins, const at::Scalar& min, const at::Scalar& max) {
  // Elements outside the range, and NaN, go to one more bin.
  static const Elementwise find_bin(
      "histc",
      "bin = int64_t(bins);\n"
      "if (x >= low && x <= high) bin = min(int64_t(div((x - low) * bins, high - low)), bin - 1);",
      {.inputs = {"x"}, .scalars = {"low", "high", "bins"}, .outputs = {"bin"}});
  check_dtype("histc", self.scalar_type(), kIntegers | kFloats);
  TORCH_CHECK(bins > 0, "torch.histc: bins must be > 0, but got ", bins);
  const auto [low, high] = range_of(self, min, max);
  const Tensor numbers = self.is_floating_point() ? self.reshape(-1) : self.reshape(-1).to(at::kLong);
  const Tensor positions = empty({self.numel()}, self.options().dtype(at::kLong));
  at::TensorIterator iter = at::TensorIteratorConfig()
                                .check_all_same_dtype(false)
                                .promote_inputs_to_common_dtype(true)
                                .add_output(positions)
                                .add_const_input(numbers)
                                .build();
  find_bin(iter, low, high, bins);
  return count_bins("histc", positions, bins + 1).slice(0, 0, bins).to(self.scalar_type(), false, /*copy=*/true);
}

Tensor& histc_out(const Tensor& self, int64_t bins, const at::Scalar& min, const at::Scalar& max, Tensor& out) {
  const Tensor counts = histc(self, bins, min, max);
  prepare_out("histc", out, counts.sizes(), counts.scalar_type(), {&counts});
  return out.copy_(counts);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("bincount", bincount);
  m.impl("histc", histc);
  m.impl("histc.out", histc_out);
}

}  // namespace torch_vk
