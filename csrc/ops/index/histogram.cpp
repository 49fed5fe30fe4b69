// Counts of elements in bins.
#include <ATen/native/Histogram.h>
#include <ATen/ops/_histogramdd_from_bin_tensors_native.h>
#include <ATen/ops/full.h>
#include <ATen/ops/histogram_native.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/index/count.h"
#include "kernels/index/index.h"
#include "kernels/index/search.h"
#include "kernels/launch/assertion.h"
#include "ops/support/indexing.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Combine;
using kernels::Selection;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::Elementwise;
using Weight = const std::optional<Tensor>&;
using Range = std::optional<c10::ArrayRef<double>>;

// Additions to one address take turns, so with many elements to a bin, every bin gets this many counters.
constexpr int64_t kCounters = 256;

// `positions` is a vector of bin numbers, and `terms` has one number for each or one for all.
Tensor add_to_bins(const char* name, const Tensor& positions, int64_t bins, const Tensor& terms) {
  const int64_t count = positions.numel();
  if (count < kCounters * kCounters || bins > count / kCounters) {
    Tensor sums = at::zeros({bins}, terms.options());
    kernels::scatter(Selection::slices(name, sums, 0, positions), terms, Combine::sum);
    return sums;
  }
  const Tensor counters = at::zeros({bins, kCounters}, terms.options());
  const auto add = [&](int64_t begin, int64_t rows, int64_t columns) {
    const auto part = [&](const Tensor& all) {
      return all.expand(count).narrow(0, begin, rows * columns).view({rows, columns});
    };
    kernels::scatter(Selection::elements(name, counters, 0, part(positions)), part(terms), Combine::sum);
  };
  add(0, count / kCounters, kCounters);
  add(count - count % kCounters, 1, count % kCounters);
  return counters.sum(1);
}

// Int32 halves the memory of bin numbers, and an atomic addition to it need not wait for a carry.
at::TensorOptions integers_up_to(int64_t largest, const Tensor& like) {
  return like.options().dtype(largest <= std::numeric_limits<int32_t>::max() ? at::kInt : at::kLong);
}

Tensor count_bins(const char* name, const Tensor& positions, int64_t bins) {
  const at::TensorOptions counts = integers_up_to(positions.numel(), positions);
  const bool few = bins <= kernels::kMostCountedBins && counts.dtype() == at::kInt;
  return (few ? kernels::count(positions, bins) : add_to_bins(name, positions, bins, at::full({}, 1, counts)))
      .to(at::kLong);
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
  return add_to_bins("bincount", positions, bins,
                     weights.scalar_type() == at::kFloat ? weights : weights.to(at::kDouble));
}

at::TensorIterator iterate(const Tensor& out, std::initializer_list<Tensor> inputs) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).promote_inputs_to_common_dtype(true).add_owned_output(out);
  for (const Tensor& input : inputs) config.add_owned_const_input(input);
  return config.build();
}

// The least and the greatest along the first dimension. They stay on the device, so an error comes late.
std::tuple<Tensor, Tensor> limits_of(const Tensor& numbers, const char* complaint) {
  const auto [low, high] = numbers.aminmax(0);
  if (numbers.is_floating_point())
    kernels::assert_async(low.gt(-HUGE_VAL).logical_and_(high.lt(HUGE_VAL)).all(), complaint);
  return {low, high};
}

// Integers are accepted as on CUDA, since libraries count with them. Equal limits mean those of the data.
Tensor histc(const Tensor& self, int64_t bins, const at::Scalar& min, const at::Scalar& max) {
  // Elements outside the range, and NaN, go to one more bin.
  static const std::string code =
      "const T from = low - T(low == high), to = high + T(low == high);\n"
      "bin = convert(Output0, bins);\n"
      "if (x >= from && x <= to) bin = clamp(convert(Output0, div((x - from) * bins, to - from)), 0, bin - 1);";
  static const Elementwise in_given_range("histc", code,
                                          {.inputs = {"x"}, .scalars = {"low", "high", "bins"}, .outputs = {"bin"}});
  static const Elementwise in_own_range("histc", code,
                                        {.inputs = {"x", "low", "high"}, .scalars = {"bins"}, .outputs = {"bin"}});
  check_dtype("histc", self.scalar_type(), kIntegers | kFloats);
  TORCH_CHECK(bins > 0, "torch.histc: bins must be > 0, but got ", bins);
  const Tensor numbers = self.is_floating_point() ? self.reshape(-1) : self.reshape(-1).to(at::kLong);
  const Tensor positions = empty({self.numel()}, integers_up_to(bins, self));
  if (min.toDouble() == max.toDouble() && self.numel() > 0) {
    const auto [low, high] = limits_of(numbers, "torch.histc: the range of the input is not finite. Give min and max.");
    at::TensorIterator iter = iterate(positions, {numbers, low, high});
    in_own_range(iter, bins);
  } else {
    TORCH_CHECK(std::isfinite(min.toDouble()) && std::isfinite(max.toDouble()), "torch.histc: range of [", min, ", ",
                max, "] is not finite");
    TORCH_CHECK(min.toDouble() <= max.toDouble(), "torch.histc: max must be larger than min");
    at::TensorIterator iter = iterate(positions, {numbers});
    in_given_range(iter, min, max, bins);
  }
  return count_bins("histc", positions, bins + 1).slice(0, 0, bins).to(self.scalar_type(), false, /*copy=*/true);
}

Tensor& histc_out(const Tensor& self, int64_t bins, const at::Scalar& min, const at::Scalar& max, Tensor& out) {
  const Tensor counts = histc(self, bins, min, max);
  prepare_out("histc", out, counts.sizes(), counts.scalar_type(), {&counts});
  return out.copy_(counts);
}

// A row for each point.
Tensor points_of(const Tensor& self) {
  TORCH_CHECK(self.dim() >= 2, "torch.histogramdd: input tensor should have at least 2 dimensions, but got ",
              self.dim());
  check_dtype("histogramdd", self.scalar_type(), kFloats);
  return self.flatten(0, -2);
}

// ATen has checked the arguments, and shaped `histogram`.
void count_points(const Tensor& self, Weight weight, bool density, Tensor& histogram, const at::TensorList& edges) {
  // `after` counts the edges up to the coordinate. The last bin includes its upper edge.
  static const Elementwise add_dimension(
      "histogram",
      "bin = so_far < total && x >= low && x <= high ? so_far * bins + clamp(after - 1, 0l, bins - 1) : total;",
      {.inputs = {"so_far", "after", "x", "low", "high"},
       .scalars = {"bins", "total"},
       .outputs = {"bin"},
       .keep_dtypes = true});
  const Tensor points = points_of(self);
  const int64_t total = histogram.numel();
  const Tensor positions = at::zeros({points.size(0)}, self.options().dtype(at::kLong));
  const Tensor after = empty(positions.sizes(), positions.options());
  for (int64_t dim = 0; dim < points.size(1); ++dim) {
    const Tensor x = points.select(1, dim);
    kernels::search(kernels::Search::right, edges[dim], x, after);
    at::TensorIterator iter = iterate(positions, {positions, after, x, edges[dim][0], edges[dim][-1]});
    add_dimension(iter, histogram.size(dim), total);
  }
  const Tensor counts = weight ? add_to_bins("histogram", positions, total + 1, weight->flatten())
                               : count_bins("histogram", positions, total + 1);
  histogram.copy_(counts.slice(0, 0, total).view(histogram.sizes()));
  if (!density) return;
  histogram.div_(histogram.sum());
  for (int64_t dim = 0; dim < points.size(1); ++dim) histogram.movedim(dim, -1).div_(edges[dim].diff());
}

// ATen's version waits for the limits of the data.
std::vector<Tensor> even_edges(const Tensor& self, c10::IntArrayRef bins, Range range, Weight /*weight*/,
                               bool /*density*/) {
  // As `linspace` does, it counts from the nearer end.
  static const Elementwise space_evenly(
      "histogram_edges",
      "const T from = low - T(low == high) / 2, to = high + T(low == high) / 2, step = div(to - from, bins);\n"
      "edge = index < (int64_t(bins) + 1) / 2 ? fma(step, T(index), from) : fma(-step, bins - T(index), to);",
      {.inputs = {"low", "high"}, .scalars = {"bins"}, .outputs = {"edge"}, .indexed = true});
  const Tensor points = points_of(self);
  const size_t dims = points.size(1);
  TORCH_CHECK(!range || range->size() == 2 * dims, "torch.histogramdd: for a ", dims,
              "-dimensional histogram range should have ", 2 * dims, " elements, but got ", range->size());
  TORCH_CHECK(bins.size() == dims,
              "histogramdd: The size of bins must be equal to the innermost dimension of the input.");
  const bool measures = !range && points.numel() > 0;
  Tensor lows, highs;
  if (measures)
    std::tie(lows, highs) = limits_of(points, "torch.histogramdd: the range of the input is not finite. Give a range.");

  std::vector<Tensor> edges;
  for (size_t dim = 0; dim < dims; ++dim) {
    const double low = range ? (*range)[2 * dim] : 0, high = range ? (*range)[2 * dim + 1] : 1;
    TORCH_CHECK(std::isfinite(low) && std::isfinite(high), "torch.histogramdd: dimension ", dim, "'s range [", low,
                ", ", high, "] is not finite");
    TORCH_CHECK(low <= high, "torch.histogramdd: min should not exceed max, but got min ", low, " max ", high,
                " for dimension ", dim);
    TORCH_CHECK(bins[dim] > 0, "torch.histogram(): bins must be > 0, but got ", bins[dim], " for dimension ", dim);
    const auto limit = [&](const Tensor& measured, double given) {
      return (measures ? measured[dim] : at::full({}, given, self.options())).expand(bins[dim] + 1);
    };
    at::TensorIterator iter =
        iterate(edges.emplace_back(empty({bins[dim] + 1}, self.options())), {limit(lows, low), limit(highs, high)});
    space_evenly(iter, bins[dim]);
  }
  return edges;
}

Tensor histogramdd(const Tensor& self, c10::IntArrayRef bins, Range range, Weight weight, bool density) {
  return at::native::_histogramdd(self, even_edges(self, bins, range, weight, density), weight, density);
}

std::tuple<Tensor&, Tensor&> histogram_out(const Tensor& self, int64_t bins, Range range, Weight weight, bool density,
                                           Tensor& histogram, Tensor& edges) {
  const Tensor even = even_edges(self.reshape({self.numel(), 1}), bins, range, weight, density)[0];
  return at::native::histogram_out(self, even, weight, density, histogram, edges);
}

std::tuple<Tensor, Tensor> histogram(const Tensor& self, int64_t bins, Range range, Weight weight, bool density) {
  Tensor histogram = empty({0}, self.options()), edges = empty({0}, self.options());
  return histogram_out(self, bins, range, weight, density, histogram, edges);
}

// ATen's own function, which chooses the kernel by the device of the points alone.
template <class Result, class Edges, class... Outputs>
auto with_edges(Result (*function)(const Tensor&, Edges, Weight, bool, Outputs...)) {
  return [function](const Tensor& points, Edges edges, Weight weight, bool density, Outputs... outputs) -> Result {
    TORCH_CHECK(points.is_privateuseone(),
                "histogram: Expected all tensors to be on the same device, but found vk and ", points.device());
    return function(points, edges, weight, density, outputs...);
  };
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("bincount", bincount);
  m.impl("histc", histc);
  m.impl("histc.out", histc_out);

  at::native::histogramdd_stub.set_privateuse1_dispatch_ptr(count_points);
  m.impl("histogram.bin_ct", histogram);
  m.impl("histogram.bin_ct_out", histogram_out);
  m.impl("histogram.bins_tensor", with_edges<std::tuple<Tensor, Tensor>, const Tensor&>(at::native::histogram));
  m.impl("histogram.bins_tensor_out",
         with_edges<std::tuple<Tensor&, Tensor&>, const Tensor&, Tensor&, Tensor&>(at::native::histogram_out));
  m.impl("_histogramdd_bin_edges", even_edges);
  m.impl("_histogramdd_from_bin_cts", histogramdd);
  m.impl("_histogramdd_from_bin_tensors", with_edges<Tensor, at::TensorList>(at::native::_histogramdd));
}

}  // namespace torch_vk::ops
