// Ranges, identity matrices, triangles, and complex numbers from their parts.
#include <ATen/Dispatch.h>
#include <ATen/native/RangeFactories.h>
#include <ATen/native/RangeUtils.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/arange_native.h>
#include <ATen/ops/complex_native.h>
#include <ATen/ops/linspace.h>
#include <ATen/ops/linspace_native.h>
#include <ATen/ops/nonzero_static.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/polar_native.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/tril_meta.h>
#include <ATen/ops/triu_meta.h>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using enum kernels::Dtypes;
using kernels::Elementwise;
using kernels::round_up;

// The most precise dtype that the device has for numbers like those of `tensor`.
at::TensorOptions widest_options(const Tensor& tensor) {
  const c10::ScalarType real = capabilities(tensor.device()).float64 ? at::kDouble : at::kFloat;
  return tensor.options().dtype(tensor.is_complex() ? c10::toComplexType(real) : real);
}

// A step may be negative, or larger than the dtype. Sums wrap, so the terms come out right all the same.
Scalar wrapped(const Scalar& number, c10::ScalarType dtype) {
  return AT_DISPATCH_INTEGRAL_TYPES(dtype, "arange", [&] { return Scalar(static_cast<scalar_t>(number.toLong())); });
}

void arange(at::TensorIterator& iter, const Scalar& start, const Scalar& /*count*/, const Scalar& step) {
  static const Elementwise whole("arange", "start + step * T(index)",
                                 {.scalars = {"start", "step"}, .dtypes = kIntegers, .indexed = true});
  // The CPU works in float64. Carrying every rounding error along gets float32 the same terms.
  static const Elementwise fractional("arange", R"(
      const T count = T(index);
      precise T product = step * count;
      precise T sum = start + product;
      const T error = sum_error(sum, start, product) - (has_residual(product) ? residual(product, step, count) : 0);
      term = sum + (error + start_rest + step_rest * count + step * T(index - int64_t(count)));)",
                                      {.scalars = {"start", "start_rest", "step", "step_rest"},
                                       .outputs = {"term"},
                                       .dtypes = kFloats,
                                       .indexed = true});
  if (!c10::isFloatingType(iter.dtype())) return whole(iter, wrapped(start, iter.dtype()), wrapped(step, iter.dtype()));
  const auto rest = [&](double x) { return iter.dtype() == at::kDouble ? 0 : x - static_cast<float>(x); };
  fractional(iter, start, rest(start.toDouble()), step, rest(step.toDouble()));
}

// Unlike `arange`, it includes the end.
Tensor& range_out(const Scalar& start, const Scalar& end, const Scalar& step, Tensor& out) {
  at::native::arange_check_bounds(start, end, step);
  TORCH_CHECK(out.is_floating_point() || step.toLong() != 0, "step must be nonzero");
  const int64_t count = out.is_floating_point()
                            ? static_cast<int64_t>((end.toDouble() - start.toDouble()) / step.toDouble()) + 1
                            : (end.toLong() - start.toLong()) / step.toLong() + 1;
  if (out.numel() != count) out.resize_({count});
  Tensor terms = out.is_contiguous() ? out : empty(out.sizes(), out.options());
  at::TensorIterator iter = at::TensorIterator::borrowing_nullary_op(terms);
  arange(iter, start, count, step);
  return out.copy_(terms);
}

// Counts from the nearer end, so that both ends are exact.
void linspace(at::TensorIterator& iter, const Scalar& start, const Scalar& end, int64_t count) {
  static const Elementwise kernel("linspace",
                                  "index * 2 < int64_t(real(last)) ? add(start, mul(step, number(index))) "
                                  ": sub(end, mul(step, sub(last, number(index))))",
                                  {.scalars = {"start", "end", "step", "last"}, .dtypes = kInexacts, .indexed = true});
  const Tensor& out = iter.output();
  if (c10::isIntegralType(iter.dtype(), /*includeBool=*/false)) {
    return void(out.copy_(at::linspace(start.toLong(), end.toLong(), count, widest_options(out)).view(out.sizes())));
  }
  const c10::complex<double> step = (end.toComplexDouble() - start.toComplexDouble()) / static_cast<double>(count - 1);
  kernel(iter, start, end, out.is_complex() ? Scalar(step) : Scalar(step.real()), count - 1);
}

Tensor& logspace_out(const Scalar& start, const Scalar& end, int64_t count, double base, Tensor& out) {
  // As on the CPU and CUDA, an integer result has whole exponents at its ends.
  const bool whole = c10::isIntegralType(out.scalar_type(), /*includeBool=*/false);
  const Tensor powers = at::pow(
      base, at::linspace(whole ? start.toLong() : start, whole ? end.toLong() : end, count, widest_options(out)));
  if (out.numel() != count) out.resize_({count});
  return out.copy_(powers.view(out.sizes()));
}

Tensor& eye_out(int64_t rows, int64_t columns, Tensor& out) {
  TORCH_CHECK(rows >= 0, "n must be greater or equal to 0, got ", rows);
  TORCH_CHECK(columns >= 0, "m must be greater or equal to 0, got ", columns);
  out.resize_({rows, columns}).zero_().diagonal().fill_(1);
  return out;
}

// Rows and columns are two views of one small range, so the matrices still move in vectors.
template <bool kUpper>
void triangle(const Tensor& self, int64_t diagonal, const Tensor& out) {
  static const Elementwise kernel(kUpper ? "triu" : "tril",
                                  kUpper ? "column >= edge ? x : number(0)" : "column <= edge ? x : number(0)",
                                  {.inputs = {"x", "column", "edge"}, .keep_dtypes = true});
  if (self.numel() == 0) return;
  const int64_t rows = self.size(-2);
  const int64_t columns = self.size(-1);
  diagonal = std::clamp(diagonal, -rows, columns);
  const int64_t first = -round_up(std::max<int64_t>(-diagonal, 0), 4);  // Keeps column 0 aligned.
  const int64_t last = std::max(columns, diagonal + rows);
  const Tensor numbers = at::arange(
      first, last, self.options().dtype(last - first <= std::numeric_limits<int32_t>::max() ? at::kInt : at::kLong));
  auto iter = at::TensorIteratorConfig()
                  .check_all_same_dtype(false)
                  .add_output(out)
                  .add_const_input(self)
                  .add_owned_const_input(numbers.as_strided({columns}, {1}, -first))
                  .add_owned_const_input(numbers.as_strided({rows, 1}, {1, 0}, diagonal - first))
                  .build();
  kernel(iter);
}

// The rows and columns of a triangle's elements. Their count is known, so nothing waits for the device.
template <bool kUpper>
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t diagonal, std::optional<at::ScalarType> dtype,
                        std::optional<at::Layout> layout, std::optional<at::Device> device,
                        std::optional<bool> /*pin_memory*/) {
  at::native::check_args(rows, columns, layout);
  const int64_t count = kUpper ? rows * columns - at::native::get_tril_size(rows, columns, diagonal - 1)
                               : at::native::get_tril_size(rows, columns, diagonal);
  const Tensor all = at::ones({rows, columns}, at::TensorOptions(at::kBool).device(device));
  const Tensor positions = at::nonzero_static(kUpper ? all.triu_(diagonal) : all.tril_(diagonal), count);
  return empty({2, count}, all.options().dtype(dtype.value_or(at::kLong))).copy_(positions.t());
}

void complex(at::TensorIterator& iter) {
  static const Elementwise kernel("complex", "T(re, im)", {.inputs = {"re", "im"}, .keep_dtypes = true});
  kernel(iter);
}

void polar(at::TensorIterator& iter) {
  static const Elementwise kernel("polar", "polar(magnitude, phase)",
                                  {.inputs = {"magnitude", "phase"}, .keep_dtypes = true});
  kernel(iter);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  using Range = Tensor& (*)(const Scalar&, const Scalar&, const Scalar&, Tensor&);
  using Spaced = Tensor& (*)(const Scalar&, const Scalar&, int64_t, Tensor&);
  at::native::arange_stub.set_privateuse1_dispatch_ptr(arange);
  m.impl("arange.start_out", static_cast<Range>(at::native::arange_out));
  m.impl("range.out", range_out);
  m.impl("range.out_",
         [](const Scalar& start, const Scalar& end, Tensor& out) -> Tensor& { return range_out(start, end, 1, out); });
  at::native::linspace_stub.set_privateuse1_dispatch_ptr(linspace);
  m.impl("linspace.out", static_cast<Spaced>(at::native::linspace_out));
  m.impl("logspace.out", logspace_out);

  m.impl("eye.m_out", eye_out);
  m.impl("eye.out", [](int64_t size, Tensor& out) -> Tensor& { return eye_out(size, size, out); });
  structured<at::meta::structured_tril>(m, "tril", "tril.out", triangle<false>);
  structured<at::meta::structured_triu>(m, "triu", "triu.out", triangle<true>);
  m.impl("tril_indices", triangle_indices<false>);
  m.impl("triu_indices", triangle_indices<true>);

  at::native::complex_stub.set_privateuse1_dispatch_ptr(complex);
  m.impl("complex.out", at::native::complex_out);
  at::native::polar_stub.set_privateuse1_dispatch_ptr(polar);
  m.impl("polar.out", at::native::polar_out);
}

}  // namespace torch_vk::ops
