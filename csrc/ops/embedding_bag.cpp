// Bags of embeddings, and the limit on their norms.
#include "kernels/embedding_bag.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/_embedding_bag_backward_native.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros.h>

#include "backend/tensor.h"
#include "kernels/assertion.h"
#include "kernels/dtypes.h"
#include "kernels/index.h"
#include "ops/indexing.h"

namespace torch_vk {
namespace {

using at::Tensor;
using kernels::Bags;
using kernels::Combine;
using kernels::CombinedBags;
using kernels::Selection;

enum class Mode : uint8_t { sum, mean, max };  // As ATen numbers them.

constexpr const char* kName = "embedding_bag";
// Past this mean length, a thread's walk through its bag can take longer than sorting and copying all the rows.
constexpr int64_t kLongBag = 512;

// Combines each row of `values` into the bag that `bags` names. One more bag takes what belongs to none.
Tensor into_bags(const Tensor& values, const Tensor& bags, int64_t count, Combine combine, const at::Scalar& if_empty) {
  const Tensor totals = at::full({count + 1, values.size(1)}, if_empty, values.options());
  kernels::scatter(Selection::slices(kName, totals, 0, bags), values, combine, /*include_self=*/false);
  return totals;
}

// A gather and a scatter, which spreads a long bag over many threads.
CombinedBags combine_long_bags(const Tensor& weight, const Bags& given) {
  const auto& [indices, offsets, factors, count, padding_idx, combine] = given;
  if (offsets.numel() > 0) {
    const Tensor in_order = offsets.diff(1, 0, {}, at::full({1}, indices.numel(), offsets.options())).ge(0);
    kernels::assert_async(offsets[0].eq(0).logical_and_(in_order.all()), Bags::kBadOffsets);
  }

  const Tensor places = at::arange(indices.numel(), indices.options());
  Tensor bags =
      at::searchsorted(offsets, places, indices.scalar_type() == at::kInt, /*right=*/true).sub_(1).clamp_min_(0);
  if (padding_idx >= 0) bags.masked_fill_(indices.eq(padding_idx), count);
  const Tensor rows = kernels::gather(Selection::slices(kName, weight, 0, indices));
  if (factors.defined()) rows.mul_(factors.unsqueeze(1));
  const Tensor totals = into_bags(rows, bags, count, combine, 0);
  const Tensor sizes = at::zeros({count + 1}, indices.options());
  kernels::scatter(Selection::slices(kName, sizes, 0, bags), at::full({}, 1, indices.options()), Combine::sum);

  Tensor winners = empty({0}, indices.options());
  if (combine == Combine::maximum) {
    // The index of the first row that reaches the maximum. An empty bag names row zero, and passes it no gradient.
    const Tensor loses = rows.ne(totals.index_select(0, bags)).logical_and_(rows.eq(rows));
    const Tensor candidates = places.unsqueeze(1).expand_as(rows).masked_fill(loses, indices.numel());
    const Tensor firsts = into_bags(candidates, bags, count, Combine::minimum, 0).slice(0, 0, count);
    winners = indices.numel() == 0 ? firsts : kernels::gather(Selection::slices(kName, indices, 0, firsts));
  }
  return {totals.slice(0, 0, count).clone(), bags, sizes.slice(0, 0, offsets.numel()), winners};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> embedding_bag(const Tensor& weight, const Tensor& indices,
                                                         const Tensor& offsets, bool /*scale_grad_by_freq*/,
                                                         int64_t mode_number, bool /*sparse*/,
                                                         const std::optional<Tensor>& per_sample_weights,
                                                         bool include_last_offset, int64_t padding_idx) {
  const auto mode = static_cast<Mode>(mode_number);
  const Tensor factors = per_sample_weights.value_or(Tensor());
  check_same_device(kName, {&weight, &indices, &offsets, &factors});
  check_dtype(kName, weight.scalar_type(), kFloats);
  check_index_dtype(kName, indices);
  check_index_dtype(kName, offsets);
  TORCH_CHECK(weight.dim() == 2 && indices.dim() == 1 && offsets.dim() == 1,
              "embedding_bag: expected a 2-D weight with 1-D indices and offsets, but got shapes ", weight.sizes(),
              ", ", indices.sizes(), " and ", offsets.sizes());
  TORCH_CHECK(
      !factors.defined() ||
          (mode == Mode::sum && factors.sizes() == indices.sizes() && factors.dtype() == weight.dtype()),
      "embedding_bag: per_sample_weights needs mode='sum', the shape of the indices and the dtype of the weight");
  const int64_t count = offsets.numel() - (include_last_offset ? 1 : 0);
  TORCH_CHECK(count >= 0, "embedding_bag: with include_last_offset, there must be at least one offset");
  const Combine combine = mode == Mode::sum ? Combine::sum : mode == Mode::mean ? Combine::mean : Combine::maximum;
  const Bags bags{indices, offsets, factors, count, padding_idx, combine};
  const bool are_short = count > 0 && weight.numel() > 0 && indices.numel() <= count * kLongBag;
  const CombinedBags result = are_short ? kernels::combine_bags(weight, bags) : combine_long_bags(weight, bags);
  return {result.rows, result.bag_of_index, result.sizes, result.winners};
}

// Each index's row of `per_bag`, or zeros if it is in no bag.
Tensor spread(const Tensor& per_bag, const Tensor& bags) {
  const Tensor padded = at::zeros({per_bag.size(0) + 1, per_bag.size(1)}, per_bag.options());
  padded.slice(0, 0, -1).copy_(per_bag);
  return kernels::gather(Selection::slices(kName, padded, 0, bags));
}

Tensor dense_backward(const Tensor& grad, const Tensor& indices, const Tensor& bags, const Tensor& sizes,
                      const Tensor& winners, int64_t rows, bool scale_grad_by_freq, int64_t mode_number,
                      const std::optional<Tensor>& per_sample_weights, int64_t /*padding_idx*/) {
  const auto mode = static_cast<Mode>(mode_number);
  Tensor grad_weight = at::zeros({rows, grad.size(1)}, grad.options());
  if (indices.numel() == 0) return grad_weight;
  const Tensor counts = sizes.slice(0, 0, grad.size(0)).unsqueeze(1);
  if (mode == Mode::max) return grad_weight.scatter_add_(0, winners.to(at::kLong), grad.masked_fill(counts.eq(0), 0));
  const Tensor terms = spread(mode == Mode::mean ? grad.div(counts.clamp_min(1)) : grad, bags);
  if (per_sample_weights && per_sample_weights->defined()) terms.mul_(per_sample_weights->unsqueeze(1));
  kernels::scatter(Selection::slices(kName, grad_weight, 0, indices), terms,
                   scale_grad_by_freq ? Combine::mean : Combine::sum, /*include_self=*/false);
  return grad_weight;
}

Tensor per_sample_weights_backward(const Tensor& grad, const Tensor& weight, const Tensor& indices,
                                   const Tensor& /*offsets*/, const Tensor& bags, int64_t /*mode*/,
                                   int64_t /*padding_idx*/) {
  return spread(grad, bags).mul_(kernels::gather(Selection::slices(kName, weight, 0, indices))).sum(1);
}

// Repeated indices write the same row with the same values, so they need not be made unique.
Tensor& embedding_renorm_(Tensor& self, const Tensor& indices, double max_norm, double norm_type) {
  constexpr double kEpsilon = 1e-7;  // The CPU's.
  check_same_device("embedding_renorm_", {&self, &indices});
  check_index_dtype("embedding_renorm_", indices);
  TORCH_CHECK(self.dim() == 2, "embedding_renorm_: the weight must be 2-D, but has shape ", self.sizes());
  Selection selection = Selection::slices("embedding_renorm_", self, 0, indices);
  selection.wraps = true;
  const Tensor rows = kernels::gather(selection);
  const Tensor norms =
      at::linalg_vector_norm(rows, norm_type, -1, /*keepdim=*/true, at::toOpMathType(self.scalar_type()));
  const Tensor scales = norms.add(kEpsilon).reciprocal_().mul_(max_norm);
  kernels::scatter(selection, rows.mul_(scales.where(norms.gt(max_norm), 1)));
  return self;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_embedding_bag", embedding_bag);
  m.impl("_embedding_bag_forward_only", embedding_bag);
  m.impl("_embedding_bag_backward", at::native::_embedding_bag_backward_symint);
  m.impl("_embedding_bag_dense_backward", dense_backward);
  m.impl("_embedding_bag_per_sample_weights_backward", per_sample_weights_backward);
  m.impl("embedding_renorm_", embedding_renorm_);
}

}  // namespace torch_vk
