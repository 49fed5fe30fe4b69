// Sequences of different lengths that are packed end to end, as a jagged nested tensor holds them: padding them,
// packing them again, and attention within each. torch_vk/_patches/jagged.py calls the last.
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/searchsorted.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "ops/attention/checks.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;

Tensor only_offsets(const char* name, const Tensor& values, at::TensorList offsets) {
  TORCH_CHECK_NOT_IMPLEMENTED(offsets.size() == 1, name, ": only a single jagged dim is supported for now");
  check_same_device(name, {&values, &offsets[0]});
  TORCH_CHECK(offsets[0].dim() == 1 && offsets[0].numel() > 0, name, ": expected 1D offsets, but got shape ",
              offsets[0].sizes());
  return offsets[0].to(at::kLong);
}

// The rows of `table` at these positions, and `filler` where they are `missing`.
Tensor rows_or_filler(const Tensor& table, const Tensor& positions, const Tensor& missing, const c10::Scalar& filler) {
  at::DimVector sizes(table.sizes()), flags(table.dim(), 1);
  sizes[0] = flags[0] = positions.numel();
  if (table.size(0) == 0) return table.new_full(sizes, filler);
  return table.index_select(0, positions.masked_fill(missing, 0).flatten()).masked_fill_(missing.view(flags), filler);
}

// PyTorch pads with the dtype's extremes for a maximum or a minimum, and as a double int64's may be out of range.
c10::Scalar as_filler(double number, c10::ScalarType dtype) {
  if (dtype == at::kLong && number >= 0x1p63) return std::numeric_limits<int64_t>::max();
  return number;
}

Tensor pad(const Tensor& values, at::TensorList offset_lists, c10::IntArrayRef lengths, double filler) {
  const Tensor offsets = only_offsets("_jagged_to_padded_dense_forward", values, offset_lists);
  TORCH_CHECK(lengths.size() == 1 && values.dim() > 0,
              "_jagged_to_padded_dense_forward: expected one length, and rows");
  const Tensor positions = offsets.slice(0, 0, -1).unsqueeze(1).add(at::arange(lengths[0], offsets.options()));
  return rows_or_filler(values, positions, positions.ge(offsets.slice(0, 1).unsqueeze(1)),
                        as_filler(filler, values.scalar_type()))
      .unflatten(0, positions.sizes());
}

// Elements that the padding was too short for are zeros.
Tensor pack(const Tensor& padded, at::TensorList offset_lists, std::optional<int64_t> total) {
  const Tensor offsets = only_offsets("_padded_dense_to_jagged_forward", padded, offset_lists);
  TORCH_CHECK(padded.dim() >= 2 && padded.size(0) + 1 == offsets.numel(),
              "_padded_dense_to_jagged_forward: ", offsets.numel(), " offsets do not fit a padded tensor of shape ",
              padded.sizes());
  const Tensor rows = at::arange(total ? *total : offsets[-1].item<int64_t>(), offsets.options());
  const Tensor sequence = at::searchsorted(offsets.slice(0, 1).contiguous(), rows, /*out_int32=*/false, /*right=*/true);
  const Tensor within = rows.sub(offsets.index_select(0, sequence));
  const Tensor missing = within.lt(0).logical_or_(within.ge(padded.size(1))).logical_or_(sequence.eq(padded.size(0)));
  return rows_or_filler(padded.flatten(0, 1), within.add(sequence, padded.size(1)), missing, 0);
}

// The operands are [1, head, position, head size]. `spans` has a row for each sequence; see kernels::Sequences.
kernels::Attention packed_inputs(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& spans,
                                 int64_t longest, double dropout, bool causal, std::optional<double> scale) {
  kernels::Attention inputs = checked_attention(query, key, value, {}, dropout, causal, scale);
  const int64_t count = std::max<int64_t>(spans.numel() / 4, 1);
  check_operand("jagged_attention", "the sequences' spans", spans, {count, 4}, at::kInt);
  inputs.sequences = {at::cat({spans.new_full({1, 4}, count), spans}).contiguous(), longest};
  return inputs;
}

// Both give results whose positions are outermost, as a jagged tensor's are.
Tensor positions_first(const Tensor& heads) { return heads.transpose(1, 2).contiguous().transpose(1, 2); }

std::tuple<Tensor, Tensor, Tensor> attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                             const Tensor& spans, int64_t longest, double dropout, bool causal,
                                             std::optional<double> scale) {
  const kernels::AttentionResult result =
      kernels::attention(packed_inputs(query, key, value, spans, longest, dropout, causal, scale));
  return {positions_first(result.output), result.logsumexp,
          dropout > 0 ? result.random_state : empty({2}, query.options().dtype(at::kLong))};
}

std::tuple<Tensor, Tensor, Tensor> attention_backward(const Tensor& gradient, const Tensor& output,
                                                      const Tensor& logsumexp, const Tensor& random_state,
                                                      const Tensor& query, const Tensor& key, const Tensor& value,
                                                      const Tensor& spans, int64_t longest, double dropout, bool causal,
                                                      std::optional<double> scale) {
  const kernels::Attention inputs = packed_inputs(query, key, value, spans, longest, dropout, causal, scale);
  check_saved(inputs, gradient, output, logsumexp);
  check_operand("jagged_attention", "a random state", random_state, {2}, at::kLong);
  const auto gradients = kernels::attention_backward(inputs, {output, logsumexp, random_state.contiguous()}, gradient,
                                                     {true, true, true, false});
  return {positions_first(gradients[0]), positions_first(gradients[1]), positions_first(gradients[2])};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  const std::string inputs =
      "Tensor query, Tensor key, Tensor value, Tensor spans, SymInt longest, float dropout, bool causal, "
      "float? scale) -> (Tensor, Tensor, Tensor)";
  m.def(("jagged_attention(" + inputs).c_str(), {at::Tag::nondeterministic_seeded});
  m.def(("jagged_attention_backward(Tensor gradient, Tensor output, Tensor logsumexp, Tensor random_state, " + inputs)
            .c_str());
}

TORCH_LIBRARY_IMPL(torch_vk, PrivateUse1, m) {
  m.impl("jagged_attention", attention);
  m.impl("jagged_attention_backward", attention_backward);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_jagged_to_padded_dense_forward", pad);
  m.impl("_padded_dense_to_jagged_forward", pack);
}

}  // namespace torch_vk::ops
