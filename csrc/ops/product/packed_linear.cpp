// Linear layers with quantized weights: torch-vk's operator for every format, and PyTorch's own for two of them.

// The header of autocast declares every operator.
#undef TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/autocast_mode.h>
#include <torch/csrc/autograd/custom_function.h>

#include "backend/device.h"
#include "ops/product/packed_weight.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::TensorList;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using Bias = const std::optional<Tensor>&;

Tensor linear(const Tensor& input, const Tensor& codes, TensorList scales, std::string_view format, Bias bias,
              int64_t block_size, bool transposed) {
  return packed_linear("packed_linear", input, checked_weight("packed_linear", codes, scales, format, block_size),
                       transposed, bias.value_or(Tensor()));
}

Tensor unpack(const Tensor& codes, TensorList scales, std::string_view format, at::ScalarType dtype,
              int64_t block_size) {
  TORCH_CHECK(c10::isFloatingType(dtype) && c10::elementSize(dtype) > 1,
              "unpack_weight: expected a dtype of 16-, 32- or 64-bit floats, but got ", dtype);
  return kernels::unpack_weight(checked_weight("unpack_weight", codes, scales, format, block_size), dtype);
}

c10::SymInt count_columns(const Tensor& codes, std::string_view name) {
  const kernels::WeightFormat& format = find_format(name);
  return codes.sym_size(1) / format.block_bytes * format.block_values;
}

Tensor linear_meta(const Tensor& input, const Tensor& codes, TensorList /*scales*/, std::string_view format,
                   Bias /*bias*/, int64_t /*block_size*/, bool transposed) {
  TORCH_CHECK(input.dim() > 0, "packed_linear: expected the input to have a dimension");
  std::vector<c10::SymInt> sizes = input.sym_sizes().vec();
  sizes.back() = transposed ? count_columns(codes, format) : codes.sym_size(0);
  return input.new_empty_symint(sizes);
}

Tensor unpack_meta(const Tensor& codes, TensorList /*scales*/, std::string_view format, at::ScalarType dtype,
                   int64_t /*block_size*/) {
  return codes.new_empty_symint({codes.sym_size(0), count_columns(codes, format)}, codes.options().dtype(dtype));
}

const auto& linear_operator() {
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow("torch_vk::packed_linear", "").typed<decltype(linear)>();
  return handle;
}

// The input's gradient is a product with the same packed weight, taken the other way.
struct Linear : torch::autograd::Function<Linear> {
  static Tensor forward(AutogradContext* context, const Tensor& input, Bias bias, const variable_list* weight,
                        std::string_view format, int64_t block_size, bool transposed) {
    context->save_for_backward(*weight);
    context->saved_data = {{"format", std::string(format)},
                           {"block_size", block_size},
                           {"transposed", transposed},
                           {"has_bias", bias.has_value() && bias->defined()}};
    const at::AutoDispatchBelowADInplaceOrView below;
    return linear_operator().call(input, weight->front(), TensorList(*weight).slice(1), format, bias, block_size,
                                  transposed);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list weight = context->get_saved_variables();
    auto& saved = context->saved_data;
    variable_list results(6);
    if (context->needs_input_grad(0)) {
      results[0] =
          linear_operator().call(grads[0], weight[0], TensorList(weight).slice(1), saved["format"].toStringRef(),
                                 std::nullopt, saved["block_size"].toInt(), !saved["transposed"].toBool());
    }
    if (saved["has_bias"].toBool() && context->needs_input_grad(1)) {
      results[1] = grads[0].sum_to_size_symint({grads[0].sym_size(-1)});
    }
    return results;
  }
};

bool is_differentiated(const Tensor& tensor) {
  return (tensor.requires_grad() && at::GradMode::is_enabled()) || tensor._fw_grad(/*level=*/0).defined();
}

Tensor linear_with_autograd(const Tensor& input, const Tensor& codes, TensorList scales, std::string_view format,
                            Bias bias, int64_t block_size, bool transposed) {
  TORCH_CHECK(!is_differentiated(codes) && std::ranges::none_of(scales, is_differentiated),
              "packed_linear: a packed weight and its scales get no gradient. Detach them.");
  if (is_differentiated(input) || (bias && is_differentiated(*bias))) {
    variable_list weight{codes};
    weight.insert(weight.end(), scales.begin(), scales.end());
    return Linear::apply(input, bias, &weight, format, block_size, transposed);
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  return linear_operator().call(input, codes, scales, format, bias, block_size, transposed);
}

Tensor linear_with_autocast(const Tensor& input, const Tensor& codes, TensorList scales, std::string_view format,
                            Bias bias, int64_t block_size, bool transposed) {
  const c10::impl::ExcludeDispatchKeyGuard plain(c10::DispatchKey::AutocastPrivateUse1);
  const auto lowered = [](const Tensor& tensor) {
    return at::autocast::is_eligible(tensor, kVk) ? tensor.to(at::autocast::get_autocast_dtype(kVk)) : tensor;
  };
  return linear_operator().call(lowered(input), codes, scales, format, bias ? lowered(*bias) : bias, block_size,
                                transposed);
}

void check_matrix(const char* op, const Tensor& input) {
  TORCH_CHECK(input.dim() == 2, op, ": expected the input to be a matrix, but got shape ", input.sym_sizes());
}

const Tensor& int8_codes(const Tensor& input, const Tensor& weight, const Tensor& scales) {
  check_matrix("_weight_int8pack_mm", input);
  TORCH_CHECK(weight.scalar_type() == at::kChar && weight.dim() == 2,
              "_weight_int8pack_mm: expected the weights to be an int8 matrix, but got ", weight.scalar_type(),
              " of shape ", weight.sym_sizes());
  TORCH_CHECK(scales.dim() == 1 && scales.sym_size(0) == weight.sym_size(0),
              "_weight_int8pack_mm: expected scales of shape [", weight.sym_size(0),
              "], one for each row of the weights, but got ", scales.sym_sizes());
  return weight;
}

Tensor int8_linear(const Tensor& input, const Tensor& weight, const Tensor& scales) {
  constexpr const char* kName = "_weight_int8pack_mm";
  return packed_linear(kName, input, checked_weight(kName, int8_codes(input, weight, scales), scales, "int8", 0));
}

Tensor int8_linear_with_autograd(const Tensor& input, const Tensor& weight, const Tensor& scales) {
  if (is_differentiated(input) || is_differentiated(scales)) {
    const Tensor codes = int8_codes(input, weight, scales);
    if (!is_differentiated(scales)) return linear_with_autograd(input, codes, scales, "int8", {}, 0, false);
    return linear_with_autograd(input, codes, scales.new_ones({}), "int8", {}, 0, false).mul(scales).to(input.dtype());
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  return at::_weight_int8pack_mm(input, weight, scales);
}

// Each device orders the packed weights as it likes, within a fixed shape. We leave them as they come: row by row,
// two to a byte, with the earlier in the high bits.
Tensor pack_int4(const Tensor& pairs, int64_t tiles) {
  TORCH_CHECK(tiles == 2 || tiles == 4 || tiles == 8, "_convert_weight_to_int4pack: innerKTiles must be 2, 4 or 8");
  TORCH_CHECK(pairs.scalar_type() == at::kByte && pairs.dim() == 2 && pairs.size(0) % 8 == 0 &&
                  pairs.size(1) % (8 * tiles) == 0,
              "_convert_weight_to_int4pack: expected a uint8 matrix with a multiple of 8 rows and of ", 8 * tiles,
              " columns, but got ", pairs.scalar_type(), " of shape ", pairs.sizes());
  return pairs.clone(at::MemoryFormat::Contiguous)
      .view(at::kInt)
      .view({pairs.size(0) / 8, pairs.size(1) / (8 * tiles), 32, tiles / 2});
}

Tensor int4_codes(const Tensor& input, const Tensor& packed) {
  check_matrix("_weight_int4pack_mm", input);
  TORCH_CHECK(packed.scalar_type() == at::kInt && packed.dim() == 4 && packed.sym_size(2) == 32 &&
                  32 * packed.sym_size(1) * packed.sym_size(3) == input.sym_size(1),
              "_weight_int4pack_mm: expected weights from _convert_weight_to_int4pack for ", input.sym_size(1),
              " inputs, but got ", packed.scalar_type(), " of shape ", packed.sym_sizes());
  return packed.contiguous().flatten().view(at::kByte).view_symint({8 * packed.sym_size(0), input.sym_size(1) / 2});
}

Tensor int4_linear(const Tensor& input, const Tensor& packed, int64_t group, const Tensor& scales) {
  constexpr const char* kName = "_weight_int4pack_mm";
  return packed_linear(kName, input, checked_weight(kName, int4_codes(input, packed), scales, "int4", group));
}

Tensor int4_linear_with_autograd(const Tensor& input, const Tensor& packed, int64_t group, const Tensor& scales) {
  if (is_differentiated(input) || is_differentiated(scales)) {
    return linear_with_autograd(input, int4_codes(input, packed), scales, "int4", {}, group, false);
  }
  const at::AutoDispatchBelowADInplaceOrView below;
  return at::_weight_int4pack_mm(input, packed, group, scales);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) {
  using c10::DispatchKey;
  m.def(
      "packed_linear(Tensor input, Tensor codes, Tensor[] scales, str format, Tensor? bias=None, int block_size=0, "
      "bool transposed=False) -> Tensor");
  m.impl("packed_linear", torch::dispatch(DispatchKey::PrivateUse1, linear));
  m.impl("packed_linear", torch::dispatch(DispatchKey::Meta, linear_meta));
  m.impl("packed_linear", torch::dispatch(DispatchKey::Autograd, linear_with_autograd));
  m.impl("packed_linear", torch::dispatch(DispatchKey::AutocastPrivateUse1, linear_with_autocast));
  m.def("unpack_weight(Tensor codes, Tensor[] scales, str format, ScalarType dtype, int block_size=0) -> Tensor");
  m.impl("unpack_weight", torch::dispatch(DispatchKey::PrivateUse1, unpack));
  m.impl("unpack_weight", torch::dispatch(DispatchKey::Meta, unpack_meta));
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_weight_int8pack_mm", int8_linear);
  m.impl("_convert_weight_to_int4pack", pack_int4);
  m.impl("_weight_int4pack_mm", int4_linear);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) {
  m.impl("_weight_int8pack_mm", int8_linear_with_autograd);
  m.impl("_weight_int4pack_mm", int4_linear_with_autograd);
}

}  // namespace torch_vk::ops
