#include "kernels/copy/float8.h"

#include <cmath>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"

namespace torch_vk::kernels {
namespace {

// The last four are codes. They come from c10, as the formats and PyTorch's versions differ in what overflow gives.
struct Format {
  int fraction_bits;
  int depth;  // The smallest normal number is 2^-depth.
  int largest;
  int overflow;
  int nan;
  int negative_zero;
};

template <class Float8>
Format format_of() {
  using Limits = std::numeric_limits<Float8>;
  return {.fraction_bits = Limits::digits - 1,
          .depth = -std::ilogb(static_cast<float>(Limits::min())),
          .largest = Limits::max().x,
          .overflow = Float8(1e9F).x,
          .nan = Float8(NAN).x,
          .negative_zero = Float8(-0.0F).x};
}

void run(const Elementwise& kernel, const at::Tensor& target, const at::Tensor& source, c10::ScalarType dtype) {
  TORCH_CHECK_NOT_IMPLEMENTED(dtype != at::kFloat8_e8m0fnu, "\"vk\" cannot convert ", dtype, ". Convert on the CPU.");
  const Format format = dtype == at::kFloat8_e4m3fn     ? format_of<c10::Float8_e4m3fn>()
                        : dtype == at::kFloat8_e4m3fnuz ? format_of<c10::Float8_e4m3fnuz>()
                        : dtype == at::kFloat8_e5m2     ? format_of<c10::Float8_e5m2>()
                                                        : format_of<c10::Float8_e5m2fnuz>();
  auto iter = at::TensorIteratorConfig()
                  .add_output(target)
                  .add_const_input(source)
                  .resize_outputs(false)
                  .check_all_same_dtype(false)
                  .build();
  kernel(iter, format.fraction_bits, format.depth, format.largest, format.overflow, format.nan, format.negative_zero);
}

ElementwiseOptions options() {
  return {.inputs = {"x"},
          .scalars = {"fraction_bits", "depth", "largest", "overflow", "nan", "negative_zero"},
          .outputs = {"y"},
          .keep_dtypes = true};
}

void encode(const at::Tensor& target, const at::Tensor& source) {
  static const Elementwise kernel("to_float8", R"(
      const float value = float(real(x)), size = min(abs(value), 1e9);
      const int exponent = max((floatBitsToInt(size) >> 23) - 127, -depth);
      const int code = (exponent + depth << fraction_bits) + int(roundEven(ldexp(size, fraction_bits - exponent)));
      y = isnan(value) ? nan : code > largest ? overflow : code;
      if (signbit(value)) y |= y == 0 ? negative_zero : 128;)",
                                  options());
  run(kernel, target.view(at::kByte), source.resolve_neg(), target.scalar_type());
}

void decode(const at::Tensor& target, const at::Tensor& source) {
  static const Elementwise kernel("from_float8", R"(
      const int code = x & 127, bits = int(fraction_bits), scale = max((code >> bits) - 1, 0);
      y = ldexp(T(code - (scale << bits)), scale - int(depth) - bits);
      if (code > largest) y = code == overflow && overflow != nan ? INFINITY : NAN;
      y = x == 128 && negative_zero == 0 ? NAN : x < 128 ? y : -y;)",
                                  options());
  run(kernel, target, source.view(at::kByte), source.scalar_type());
}

}  // namespace

void convert_float8(const at::Tensor& target, const at::Tensor& source) {
  if (!c10::isFloat8Type(source.scalar_type())) return encode(target, source);
  if (target.is_floating_point() && target.itemsize() > 1 && !target.is_neg()) return decode(target, source);
  const at::Tensor wide = empty(source.sizes(), source.options().dtype(at::kFloat));
  decode(wide, source);
  target.copy_(wide);
}

}  // namespace torch_vk::kernels
