// Products of 8-bit floats with scales. The second operand, which is the weight, is decoded as it is read.
#include <ATen/core/stack.h>
#include <ATen/native/Resize.h>

#include "backend/tensor.h"
#include "kernels/product/matmul.h"
#include "kernels/product/packed.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::ScalarType;
using at::Tensor;
using kernels::EpilogueOperand;
using kernels::Matrices;
using Optional = const std::optional<Tensor>&;

// The scale of the operand whose `dim` the product keeps: one number, or one for each place along that.
Tensor checked_scale(const Tensor& scale, const Tensor& operand, int64_t dim) {
  const std::array shape{dim == 0 ? operand.size(0) : 1, dim == 1 ? operand.size(1) : 1};
  TORCH_CHECK(scale.scalar_type() == at::kFloat && (scale.numel() == 1 || scale.sizes().equals(shape)),
              "_scaled_mm: on \"vk\", a scale is float32, with one element or of shape ", at::IntArrayRef(shape),
              ", but got ", scale.scalar_type(), " of shape ", scale.sizes());
  return scale.numel() == 1 ? scale.reshape({}) : scale;
}

// `a` is float16, which holds every 8-bit float. The kinds without a negative zero are rare, and have no decoder.
void multiply(const Tensor& out, const Tensor& a, const Tensor& b, const kernels::Epilogue& epilogue) {
  const bool e4m3 = b.scalar_type() == at::kFloat8_e4m3fn;
  if (!e4m3 && b.scalar_type() != at::kFloat8_e5m2) {
    return kernels::matmul(Matrices(out), Matrices(a), Matrices(b.to(at::kHalf)), epilogue);
  }
  const bool transposed = b.stride(0) != 1;
  const Tensor codes = transposed ? b : b.t();
  kernels::packed_matmul(
      Matrices(out), Matrices(a),
      {.format = e4m3 ? &kernels::kE4m3 : &kernels::kE5m2, .codes = codes.stride(1) == 1 ? codes : codes.contiguous()},
      transposed, epilogue);
}

Tensor float8_product(const Tensor& a, const Tensor& b, const Tensor& a_scale, const Tensor& b_scale, Optional bias,
                      Optional result_scale, std::optional<ScalarType> dtype, bool /*fast_sums*/) {
  TORCH_CHECK(c10::isFloat8Type(a.scalar_type()) && c10::isFloat8Type(b.scalar_type()),
              "_scaled_mm: expected 8-bit floats, but got ", a.scalar_type(), " and ", b.scalar_type());
  TORCH_CHECK(a.dim() == 2 && b.dim() == 2 && a.size(1) == b.size(0), "_scaled_mm: shapes ", a.sizes(), " and ",
              b.sizes(), " cannot be multiplied");
  static const kernels::EpilogueFunction scaled({.expression = "x * rows * columns", .operands = {"rows", "columns"}});
  static const kernels::EpilogueFunction biased(
      {.expression = "x * rows * columns + T(bias)", .operands = {"rows", "columns", "bias"}});
  const Tensor rows = checked_scale(a_scale, a, 0), columns = checked_scale(b_scale, b, 1);
  kernels::Epilogue epilogue{.function = &scaled, .operands = {EpilogueOperand(rows), EpilogueOperand(columns)}};
  const Tensor addend = bias && bias->defined() ? bias->flatten() : Tensor();
  if (addend.defined()) {
    TORCH_CHECK(addend.numel() == b.size(1), "_scaled_mm: expected a bias of ", b.size(1), " numbers, but got shape ",
                bias->sizes());
    epilogue.function = &biased;
    epilogue.operands.emplace_back(addend);
  }

  const ScalarType result = dtype.value_or(a.scalar_type());
  const bool direct = result == at::kHalf || result == at::kBFloat16;
  const Tensor out = empty({a.size(0), b.size(1)}, a.options().dtype(direct ? result : at::kFloat));
  multiply(out, a.to(at::kHalf), b, epilogue);
  // As on the CPU, this one counts only where an 8-bit result is asked for by name.
  if (result_scale && result_scale->defined() && dtype && c10::isFloat8Type(*dtype))
    out.div_(result_scale->reshape({}));
  return out.to(result);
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
  m.impl("_scaled_mm", float8_product);
  m.impl("_scaled_mm.out", float8_product_out);
  for (const char* name : {"_scaled_mm_v2", "_scaled_mm_v2.out"}) {
    m.impl(name, torch::CppFunction::makeFromBoxedFunction<float8_product_by_recipe>());
  }
}

}  // namespace torch_vk::ops
