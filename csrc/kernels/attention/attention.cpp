#include "kernels/attention/attention.h"

#include <ATen/ExpandUtils.h>

#include "backend/tensor.h"
#include "kernels/attention/decode.h"
#include "kernels/attention/masks.h"
#include "kernels/attention/problem.h"
#include "kernels/attention/tiling.h"
#include "kernels/copy/copy.h"
#include "kernels/tuning/guard.h"

namespace torch_vk::kernels {
namespace {

using at::Tensor;
using Pass = AttentionPass;

struct ForwardArguments {
  AttentionProblem problem;
  Address saved_source;
  Address mask;
};

struct QueryArguments {
  AttentionProblem problem;
  AttentionOperand result_gradient;
  AttentionOperand query_gradient;
  Address deltas;
  Address of_mask;
};

struct KeyArguments {
  AttentionProblem problem;
  AttentionOperand key_gradient;
  AttentionOperand value_gradient;
  Address deltas;
  Address mask;
};

// The tensor, or a copy of it, with dense rows, which are also `aligned` if asked.
Tensor with_plain_rows(Tensor tensor, bool aligned) {
  bool fits = (tensor.stride(3) == 1 || tensor.size(3) == 1) && (!aligned || is_aligned(tensor.const_data_ptr(), 16));
  for (int64_t dim = 0; aligned && dim < 3; ++dim) {
    fits = fits && (tensor.size(dim) == 1 || tensor.stride(dim) * tensor.element_size() % 16 == 0);
  }
  if (fits) return tensor;
  Tensor dense = empty(tensor.sizes(), tensor.options());
  copy(dense, tensor);
  return dense;
}

void make_rows_plain(Attention& inputs) {
  const bool aligned = has_aligned_heads(inputs);
  for (Tensor* tensor : {&inputs.query, &inputs.key, &inputs.value})
    *tensor = with_plain_rows(std::move(*tensor), aligned);
}

// Dense, with the outer dimensions in the order of `model`'s, so that a model's transposes cost no copy.
Tensor empty_ordered_like(const Tensor& model, int64_t head_size) {
  std::array<int64_t, 3> inner_first{2, 1, 0};
  std::ranges::sort(inner_first, {}, [&](int64_t dim) { return std::pair(model.stride(dim), -dim); });
  const std::array sizes{model.size(0), model.size(1), model.size(2), head_size};
  std::array<int64_t, 4> strides{0, 0, 0, 1};
  for (int64_t stride = head_size; const int64_t dim : inner_first) {
    strides[dim] = std::exchange(stride, stride * sizes[dim]);
  }
  return empty_strided(sizes, strides, model.options());
}

Tensor empty_ordered_like(const Tensor& model) { return empty_ordered_like(model, model.size(3)); }

// No group writes what lies between sequences.
void clear_gaps(const Attention& inputs, std::initializer_list<const Tensor*> results) {
  for (const Tensor* result : results) {
    if (inputs.sequences && result->defined()) fill(*result, 0);
  }
}

}  // namespace

AttentionResult attention(Attention inputs) {
  static const Kernel kernel("attention", "attention/forward.glsl");
  make_rows_plain(inputs);
  const Tensor& query = inputs.query;
  AttentionResult result{.output = empty_ordered_like(query, inputs.value.size(3)),
                         .logsumexp = empty(query.sizes().slice(0, 3), query.options().dtype(at::kFloat))};
  if (suits_decode(inputs)) {
    tuning::guarded(query.device(), tuning::Check::conversion, query.scalar_type(), [&] { decode(inputs, result); });
    return result;
  }
  clear_gaps(inputs, {&result.output, &result.logsumexp});
  RandomSource source{};
  if (inputs.dropout > 0) {
    source = next_random_source(std::nullopt, query.device());
    result.random_state = empty({2}, query.options().dtype(at::kLong));
  }
  if (inputs.flex != nullptr) result.largest_scores = empty(result.logsumexp.sizes(), result.logsumexp.options());
  const TileMask mask(inputs, RowsAre::queries);
  tuning::guarded(query.device(), tuning::Check::attention, query.scalar_type(), [&] {
    AttentionTiling tiling = choose_tiling(inputs, Pass::forward);
    tiling.variant.defines.push_back(source.define());
    Launch launch(query.device());
    const Address bound = mask.bind(launch, tiling.variant, launch.write(result.largest_scores));
    launch(inputs.flex != nullptr ? inputs.flex->functions->forward : kernel, tiling.variant, tiling.grid,
           ForwardArguments{.problem = attention_problem(launch, inputs, write_operand(launch, result.output),
                                                         launch.write(result.logsumexp), source.argument),
                            .saved_source = launch.write(result.random_state),
                            .mask = bound});
  });
  return result;
}

std::array<Tensor, 4> attention_backward(Attention inputs, const AttentionResult& result, const Tensor& output_gradient,
                                         std::array<bool, 4> wanted) {
  static const Kernel query_kernel("attention_backward_query", "attention/backward_query.glsl");
  static const Kernel key_kernel("attention_backward_key", "attention/backward_key.glsl");
  make_rows_plain(inputs);
  const Tensor& query = inputs.query;
  const Tensor output = with_plain_rows(result.output, has_aligned_heads(inputs));
  const Tensor upstream = with_plain_rows(output_gradient, has_aligned_heads(inputs));
  const Tensor logsumexp = result.logsumexp.contiguous();
  const auto [of_query, of_key, of_value, of_bias] = wanted;
  std::array<Tensor, 4> gradients;
  auto& [query_gradient, key_gradient, value_gradient, bias_gradient] = gradients;

  const auto guarded = [&](c10::function_ref<void()> pass) {
    tuning::guarded(query.device(), tuning::Check::attention_backward, query.scalar_type(), pass);
  };
  const auto declare_problem = [&](Launch& launch, Variant& variant, const Tensor& as_result) {
    const RandomSource source =
        inputs.dropout > 0 ? stored_random_source(launch, result.random_state.const_data_ptr(), 0) : RandomSource{};
    variant.defines.push_back(source.define());
    return attention_problem(launch, inputs, read_operand(launch, as_result), launch.read(logsumexp), source.argument);
  };

  // The keys need this pass too, for its deltas.
  Tensor deltas;
  if (of_query || of_key || of_bias) {
    deltas = empty(logsumexp.sizes(), logsumexp.options());
    query_gradient = empty_ordered_like(query);
    clear_gaps(inputs, {&deltas, &query_gradient});
    if (of_bias) {
      bias_gradient = empty({query.size(0), query.size(1), query.size(2), inputs.key.size(2)}, logsumexp.options());
      if (inputs.causal) fill(bias_gradient, 0);
    }
    const TileMask mask = of_bias ? TileMask() : TileMask(inputs, RowsAre::queries);
    guarded([&] {
      AttentionTiling tiling = choose_tiling(inputs, Pass::query_gradient);
      Launch launch(query.device());
      tiling.variant.defines.emplace_back("BIAS_GRADIENT", of_bias);
      const Address bound = mask.bind(launch, tiling.variant, launch.read(result.logsumexp_gradient));
      const QueryArguments arguments{.problem = declare_problem(launch, tiling.variant, output),
                                     .result_gradient = read_operand(launch, upstream),
                                     .query_gradient = write_operand(launch, query_gradient),
                                     .deltas = launch.write(deltas),
                                     .of_mask = of_bias ? launch.write(bias_gradient) : bound};
      launch(inputs.flex != nullptr ? inputs.flex->functions->backward_query : query_kernel, tiling.variant,
             tiling.grid, arguments);
    });
  }

  const TileMask mask = of_key || of_value ? TileMask(inputs, RowsAre::keys) : TileMask();
  const auto over_keys = [&](AttentionTiling tiling, const Tensor& keys, const Tensor& values) {
    Launch launch(query.device());
    tiling.variant.defines.append({{"OF_KEY", keys.defined()}, {"OF_VALUE", values.defined()}});
    const KeyArguments arguments{.problem = declare_problem(launch, tiling.variant, upstream),
                                 .key_gradient = write_operand(launch, keys),
                                 .value_gradient = write_operand(launch, values),
                                 .deltas = keys.defined() ? launch.read(deltas) : 0,
                                 .mask = mask.bind(launch, tiling.variant)};
    launch(inputs.flex != nullptr ? inputs.flex->functions->backward_key : key_kernel, tiling.variant, tiling.grid,
           arguments);
  };
  if (of_key) key_gradient = empty_ordered_like(inputs.key);
  if (of_value) value_gradient = empty_ordered_like(inputs.value);
  clear_gaps(inputs, {&key_gradient, &value_gradient});
  guarded([&] {
    if (auto fused = of_key && of_value ? choose_fused_tiling(inputs) : std::nullopt) {
      return over_keys(std::move(*fused), key_gradient, value_gradient);
    }
    if (of_value) over_keys(choose_tiling(inputs, Pass::value_gradient), {}, value_gradient);
    if (of_key) over_keys(choose_tiling(inputs, Pass::key_gradient), key_gradient, {});
  });

  if (!of_query) query_gradient.reset();
  if (of_bias) bias_gradient = at::sum_to(std::move(bias_gradient), inputs.bias.sizes()).to(inputs.bias.scalar_type());
  return gradients;
}

}  // namespace torch_vk::kernels
