// Products of operands that are stored in few bits, with scales.
// Integer weights are decoded as they are read. Products of 8-bit floats widen their operands first.
#include <ATen/core/stack.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/mm.h>

#include "backend/tensor.h"
#include "kernels/product/packed.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::ScalarType;
using at::Tensor;
using kernels::Matrices;
using Optional = const std::optional<Tensor>&;

void check_input_and_scales(const char* name, const Tensor& x, const Tensor& weight, const Tensor& scales) {
  check_same_device(name, {&x, &weight, &scales});
  const auto is_wide_float = [](const Tensor& tensor) { return tensor.is_floating_point() && tensor.itemsize() > 1; };
  TORCH_CHECK(is_wide_float(x) && x.dim() == 2, name,
              ": expected the input to be a matrix of 16-, 32- or 64-bit floats, but got ", x.scalar_type(),
              " of shape ", x.sizes());
  TORCH_CHECK(is_wide_float(scales), name, ": expected the scales to be 16-, 32- or 64-bit floats, but got ",
              scales.scalar_type());
}

// `weight` has a row of int8 for each output feature, and `scales` a factor.
Tensor int8_linear(const Tensor& x, const Tensor& weight, const Tensor& scales) {
  static const kernels::EpilogueFunction scaled({.expression = "x * T(scale)", .operands = {"scale"}});
  check_input_and_scales("_weight_int8pack_mm", x, weight, scales);
  TORCH_CHECK(weight.scalar_type() == at::kChar && weight.dim() == 2 && weight.size(1) == x.size(1),
              "_weight_int8pack_mm: expected the weights to be an int8 matrix with ", x.size(1),
              " columns, as the input has, but got ", weight.scalar_type(), " of shape ", weight.sizes());
  TORCH_CHECK(scales.dim() == 1 && scales.size(0) == weight.size(0), "_weight_int8pack_mm: expected scales of shape [",
              weight.size(0), "], one for each row of the weights, but got ", scales.sizes());
  Tensor out = empty({x.size(0), weight.size(0)}, x.options());
  kernels::packed_matmul(Matrices(out), Matrices(x), {.format = kernels::kInt8Weights, .codes = Matrices(weight)},
                         {.function = &scaled, .operands = {kernels::EpilogueOperand(scales)}});
  return out;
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

// Each row has a scale and a zero for each `group` of inputs.
Tensor int4_linear(const Tensor& x, const Tensor& packed, int64_t group, const Tensor& scales_and_zeros) {
  check_input_and_scales("_weight_int4pack_mm", x, packed, scales_and_zeros);
  const int64_t inputs = x.size(1), width = kernels::kInt4Weights.width;
  TORCH_CHECK(group > 0 && group % width == 0 && inputs % group == 0,
              "_weight_int4pack_mm: the group size must be a multiple of ", width, " that divides the input's ", inputs,
              " columns, but got ", group);
  TORCH_CHECK(packed.scalar_type() == at::kInt && packed.dim() == 4 && packed.size(2) == 32 &&
                  32 * packed.size(1) * packed.size(3) == inputs,
              "_weight_int4pack_mm: expected weights from _convert_weight_to_int4pack for ", inputs,
              " inputs, but got ", packed.scalar_type(), " of shape ", packed.sizes());
  const int64_t outputs = 8 * packed.size(0);
  const std::array<int64_t, 3> shape{inputs / group, outputs, 2};
  TORCH_CHECK(scales_and_zeros.sizes().equals(shape), "_weight_int4pack_mm: scales of shape ", scales_and_zeros.sizes(),
              " do not fit groups of ", group, ", which need ", at::IntArrayRef(shape));
  const Tensor codes = packed.contiguous().flatten().view(at::kByte).view({outputs, inputs / 2});
  Tensor out = empty({x.size(0), outputs}, x.options());
  kernels::packed_matmul(Matrices(out), Matrices(x),
                         {.format = kernels::kInt4Weights,
                          .codes = Matrices(codes),
                          .scales = {Matrices(scales_and_zeros)},
                          .block_size = group});
  return out;
}

// The scale of the operand whose `dim` the product keeps: one number, or one for each place along that.
Tensor checked_scale(const Tensor& scale, const Tensor& operand, int64_t dim) {
  const std::array shape{dim == 0 ? operand.size(0) : 1, dim == 1 ? operand.size(1) : 1};
  TORCH_CHECK(scale.scalar_type() == at::kFloat && (scale.numel() == 1 || scale.sizes().equals(shape)),
              "_scaled_mm: on \"vk\", a scale is float32, with one element or of shape ", at::IntArrayRef(shape),
              ", but got ", scale.scalar_type(), " of shape ", scale.sizes());
  return scale.numel() == 1 ? scale.reshape({}) : scale;
}

Tensor float8_product(const Tensor& a, const Tensor& b, const Tensor& a_scale, const Tensor& b_scale, Optional bias,
                      Optional result_scale, std::optional<ScalarType> dtype, bool /*fast_sums*/) {
  TORCH_CHECK(c10::isFloat8Type(a.scalar_type()) && c10::isFloat8Type(b.scalar_type()),
              "_scaled_mm: expected 8-bit floats, but got ", a.scalar_type(), " and ", b.scalar_type());
  // Both half types hold every 8-bit float, and more devices have matrix units for this one.
  const Tensor sums = at::mm(a.to(at::kHalf), b.to(at::kHalf), at::kFloat);
  sums.mul_(checked_scale(a_scale, a, 0)).mul_(checked_scale(b_scale, b, 1));
  if (bias && bias->defined()) sums.add_(*bias);
  // As on the CPU, this one counts only where an 8-bit result is asked for by name.
  if (result_scale && result_scale->defined() && dtype && c10::isFloat8Type(*dtype))
    sums.div_(result_scale->reshape({}));
  return sums.to(dtype.value_or(a.scalar_type()));
}

Tensor& write_into(Tensor& out, const Tensor& product) {
  check_same_device("_scaled_mm", {&product, &out});
  TORCH_CHECK(product.dtype() == out.dtype(), "_scaled_mm: out_dtype must match output matrix type");
  at::native::resize_output(out, product.sizes());
  return out.copy_(product);
}

Tensor& float8_product_out(const Tensor& a, const Tensor& b, const Tensor& a_scale, const Tensor& b_scale,
                           Optional bias, Optional result_scale, std::optional<ScalarType> dtype, bool fast_sums,
                           Tensor& out) {
  return write_into(
      out, float8_product(a, b, a_scale, b_scale, bias, result_scale, dtype.value_or(out.scalar_type()), fast_sums));
}

// Boxed, because the C++ type of its lists differs between versions of PyTorch. It serves the `out=` form too.
void float8_product_by_recipe(const c10::OperatorHandle& op, c10::Stack* stack) {
  constexpr int64_t kRowWise = 1;  // Only tensor-wise scaling comes before it.
  const auto arguments = torch::jit::pop(*stack, op.schema().arguments().size());
  const auto named = [&](const std::string& name) -> const c10::IValue& {
    return arguments[*op.schema().argumentIndexWithName(name)];
  };
  const auto scale_of = [&](const std::string& operand) {
    const auto scales = named("scale_" + operand).toTensorVector();
    const auto recipes = named("recipe_" + operand).toIntVector();
    TORCH_CHECK_NOT_IMPLEMENTED(scales.size() == 1 && recipes.size() == 1 && recipes[0] <= kRowWise,
                                "scaled_mm: \"vk\" has only tensor-wise and row-wise scaling");
    return scales[0];
  };
  const auto dims = named("contraction_dim").toIntVector();
  TORCH_CHECK_NOT_IMPLEMENTED(
      dims.empty() ||
          (dims.size() == 2 && c10::maybe_wrap_dim(dims[0], 2) == 1 && c10::maybe_wrap_dim(dims[1], 2) == 0),
      "scaled_mm: \"vk\" sums only over the first matrix's columns and the second's rows. Transpose them.");

  Tensor out = op.schema().is_mutable() ? named("out").toTensor() : Tensor();
  auto dtype = named("out_dtype").toOptional<ScalarType>();
  if (out.defined() && !dtype) dtype = out.scalar_type();
  const Tensor product = float8_product(named("self").toTensor(), named("mat2").toTensor(), scale_of("a"),
                                        scale_of("b"), named("bias").toOptional<Tensor>(), {}, dtype, false);
  stack->emplace_back(out.defined() ? write_into(out, product) : product);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_weight_int8pack_mm", int8_linear);
  m.impl("_convert_weight_to_int4pack", pack_int4);
  m.impl("_weight_int4pack_mm", int4_linear);
  m.impl("_scaled_mm", float8_product);
  m.impl("_scaled_mm.out", float8_product_out);
  for (const char* name : {"_scaled_mm_v2", "_scaled_mm_v2.out"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<float8_product_by_recipe>());
  }
}

}  // namespace torch_vk::ops
