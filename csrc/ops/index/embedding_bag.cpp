// Bags of embeddings, and the limit on their norms.
#include "kernels/index/embedding_bag.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/embedding_sparse_backward.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/zeros.h>

#include "backend/tensor.h"
#include "kernels/index/index.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/indexing.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Bags;
using kernels::Combine;
using kernels::CombinedBags;
using kernels::Selection;
using enum kernels::Dtypes;
using kernels::check_dtype;

enum class Mode : uint8_t { sum, mean, max };  // As ATen numbers them.

constexpr const char* kName = "embedding_bag";

// Takes what the kernel cannot: no offsets, or a table without columns.
CombinedBags combine(const Tensor& weight, const Bags& bags) {
  const at::TensorOptions integers = bags.indices.options();
  const bool has_offsets = bags.offsets.numel() > 0;
  if (has_offsets && weight.size(1) > 0) return kernels::combine_bags(weight, bags);
  CombinedBags result = has_offsets ? kernels::combine_bags(at::zeros({weight.size(0), 1}, weight.options()), bags)
                                    : CombinedBags{.bag_of_index = at::zeros(bags.indices.sizes(), integers),
                                                   .sizes = empty({0}, integers)};
  result.rows = empty({bags.count, weight.size(1)}, weight.options());
  result.winners = bags.combine == Combine::maximum ? empty(result.rows.sizes(), integers) : empty({0}, integers);
  return result;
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
  const Combine how = mode == Mode::sum ? Combine::sum : mode == Mode::mean ? Combine::mean : Combine::maximum;
  const CombinedBags result = combine(weight, {indices, offsets, factors, count, padding_idx, how});
  return {result.rows, result.bag_of_index, result.sizes, result.winners};
}

// Each index's row of `per_bag`, or zeros if it is in no bag.
Tensor spread(const Tensor& per_bag, const Tensor& bags) {
  const Tensor padded = at::zeros({per_bag.size(0) + 1, per_bag.size(1)}, per_bag.options());
  padded.slice(0, 0, -1).copy_(per_bag);
  return kernels::gather(Selection::slices(kName, padded, 0, bags));
}

// What each index adds to the gradient of a sum or a mean. A large bag's shares would underflow in float16.
Tensor terms_of(const Tensor& grad, const Tensor& bags, const Tensor& sizes, Mode mode,
                const std::optional<Tensor>& per_sample_weights) {
  Tensor per_bag = grad;
  if (mode == Mode::mean) {
    if (grad.scalar_type() == at::kHalf) per_bag = grad.to(at::kFloat);
    per_bag = per_bag.div(sizes.slice(0, 0, grad.size(0)).unsqueeze(1).clamp_min(1));
  }
  const Tensor terms = spread(per_bag, bags);
  return per_sample_weights && per_sample_weights->defined() ? terms.mul_(per_sample_weights->unsqueeze(1)) : terms;
}

Tensor dense_backward(const Tensor& grad, const Tensor& indices, const Tensor& bags, const Tensor& sizes,
                      const Tensor& winners, int64_t rows, bool scale_grad_by_freq, int64_t mode_number,
                      const std::optional<Tensor>& per_sample_weights, int64_t /*padding_idx*/) {
  const auto mode = static_cast<Mode>(mode_number);
  const auto zeros = [&](const Tensor& like) { return at::zeros({rows, grad.size(1)}, like.options()); };
  if (indices.numel() == 0) return zeros(grad);
  if (mode == Mode::max) {
    const Tensor is_empty = sizes.slice(0, 0, grad.size(0)).unsqueeze(1).eq(0);
    return zeros(grad).scatter_add_(0, winners.to(at::kLong), grad.masked_fill(is_empty, 0));
  }
  const Tensor terms = terms_of(grad, bags, sizes, mode, per_sample_weights);
  const Tensor grad_weight = zeros(terms);
  kernels::scatter(Selection::slices(kName, grad_weight, 0, indices), terms,
                   scale_grad_by_freq ? Combine::mean : Combine::sum, /*include_self=*/false);
  return grad_weight.to(grad.dtype());
}

// PyTorch's sparse form expects every index to be in a bag, which padding is not here.
Tensor backward(const Tensor& grad, const Tensor& indices, const Tensor& /*offsets*/, const Tensor& bags,
                const Tensor& sizes, const Tensor& winners, int64_t rows, bool scale_grad_by_freq, int64_t mode,
                bool sparse, const std::optional<Tensor>& per_sample_weights, int64_t padding_idx) {
  if (!sparse) {
    return dense_backward(grad, indices, bags, sizes, winners, rows, scale_grad_by_freq, mode, per_sample_weights,
                          padding_idx);
  }
  const Tensor terms = terms_of(grad, bags, sizes, static_cast<Mode>(mode), per_sample_weights);
  return at::embedding_sparse_backward(terms.to(grad.dtype()), indices, rows, padding_idx, scale_grad_by_freq);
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
  m.impl("_embedding_bag_backward", backward);
  m.impl("_embedding_bag_dense_backward", dense_backward);
  m.impl("_embedding_bag_per_sample_weights_backward", per_sample_weights_backward);
  m.impl("embedding_renorm_", embedding_renorm_);
}

}  // namespace torch_vk::ops
