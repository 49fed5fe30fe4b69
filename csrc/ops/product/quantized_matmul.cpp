// Products of operands that are stored in few bits, with scales. Each widens its operands, and so saves only memory.
#include <ATen/OpMathType.h>
#include <ATen/core/stack.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/stack.h>

#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::ScalarType;
using at::Tensor;
using Optional = const std::optional<Tensor>&;

// `weight` has a row of int8 for each output feature, and `scales` a factor.
Tensor int8_linear(const Tensor& x, const Tensor& weight, const Tensor& scales) {
  TORCH_CHECK(x.is_floating_point() && weight.scalar_type() == at::kChar,
              "_weight_int8pack_mm: expected a floating input and int8 weights, but got ", x.scalar_type(), " and ",
              weight.scalar_type());
  TORCH_CHECK(weight.dim() == 2 && scales.dim() == 1 && scales.size(0) == weight.size(0),
              "_weight_int8pack_mm: expected a scale for each row of the weights");
  // Half types hold any int8 exactly, but the unscaled sums could overflow them.
  const Tensor sums = at::mm(x, weight.to(x.scalar_type()).t(), at::toOpMathType(x.scalar_type()));
  return sums.mul_(scales).to(x.scalar_type());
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

// A code q stands for (q - 8) * scale + zero, by the pair that its row has for each `group` of inputs.
Tensor int4_linear(const Tensor& x, const Tensor& packed, int64_t group, const Tensor& scales_and_zeros) {
  TORCH_CHECK(x.is_floating_point() && x.dim() == 2 && packed.scalar_type() == at::kInt && packed.dim() == 4,
              "_weight_int4pack_mm: expected a floating matrix, and weights from _convert_weight_to_int4pack");
  const int64_t outputs = 8 * packed.size(0), inputs = x.size(1);
  TORCH_CHECK(8 * packed.numel() == outputs * inputs && group > 0 && inputs % group == 0 &&
                  scales_and_zeros.sizes().equals({inputs / group, outputs, 2}),
              "_weight_int4pack_mm: an input of shape ", x.sizes(), ", weights of shape ", packed.sizes(),
              " and scales of shape ", scales_and_zeros.sizes(), " do not fit groups of ", group);
  const Tensor pairs = packed.contiguous().view(at::kByte);
  const Tensor codes = at::stack({pairs.bitwise_right_shift(4), pairs.bitwise_and(15)}, -1);
  const Tensor by_row = scales_and_zeros.transpose(0, 1);
  const Tensor centred = codes.view({outputs, inputs / group, group}).to(x.scalar_type()).sub_(8);
  const Tensor weight = by_row.narrow(2, 1, 1).addcmul(centred, by_row.narrow(2, 0, 1));
  return at::mm(x, weight.to(x.scalar_type()).reshape({outputs, inputs}).t());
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
