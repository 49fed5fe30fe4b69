// Mathematical functions with PyTorch's answers, for every value type.
//
// GLSL's own functions are loose or undefined for many arguments, and have no float64 forms, so scalar `log`, `sqrt`,
// `pow`, `sin`, `tanh` and the like are redefined here, good to a few ULP. Three things stay the hardware's, as inner
// loops need their speed: `exp` and `exp2` of a float, whose error of 3 + 2|x| ULP is harmless for x <= 0 but
// otherwise calls for `accurate_exp`; and `/`, which may be 2.5 ULP off where `div` rounds correctly.
// A device may treat denormal floats as zero unless KEEPS_FLOAT32_DENORMALS, and doubles likewise.
#ifndef MATH_GLSL
#define MATH_GLSL

// Both are floats, and widen to double.
#define INFINITY uintBitsToFloat(0x7f800000u)
#define NAN uintBitsToFloat(0x7fc00000u)

// All are doubles: write `float(PI)` or `T(PI)`.
#define PI 3.14159265358979323846LF
#define LN_2 0.69314718055994530942LF
#define LOG2_E 1.44269504088896340736LF
#define LOG10_E 0.43429448190325182765LF
#define SQRT_HALF 0.70710678118654752440LF

// Declares `result`, the polynomial in `x` with these coefficients, the constant one first.
#define POLYNOMIAL(Type, result, x, coefficients)        \
  Type result = coefficients[coefficients.length() - 1]; \
  UNROLL for (int k_ = coefficients.length() - 2; k_ >= 0; --k_) result = result * (x) + coefficients[k_]

float hardware_sqrt(float x) { return sqrt(x); }
IF_FLOAT64(double hardware_sqrt(double x) { return sqrt(x); })

// On a CPU without AVX-512, lavapipe's own `trunc` and `roundEven` leave a double past 2^24 as it is.
float torch_trunc(float x) { return trunc(x); }
float torch_roundEven(float x) { return roundEven(x); }
#if USES_FLOAT64
double torch_trunc(double x) { return x < 0 ? ceil(x) : floor(x); }
double torch_roundEven(double x) {
  const double all_whole = 4503599627370496.0LF;  // 2^52
  precise double size = (abs(x) + all_whole) - all_whole;
  return x == 0 || abs(x) >= all_whole ? x : x < 0 ? -size : size;
}
#endif

// glslang does not let a built-in function be defined again, so ours go by other names.
#undef roundEven  // The runtime may have replaced it.
#define roundEven torch_roundEven
#define trunc torch_trunc
#define sqrt torch_sqrt
#define frexp torch_frexp
#define log torch_log
#define log2 torch_log2
#define pow torch_pow
#define sin torch_sin
#define cos torch_cos
#define tan torch_tan
#define asin torch_asin
#define acos torch_acos
#define atan torch_atan
#define sinh torch_sinh
#define cosh torch_cosh
#define tanh torch_tanh
#define asinh torch_asinh
#define acosh torch_acosh
#define atanh torch_atanh

#include "lib/math/integer.glsl"
#include "lib/math/quadrant.glsl"

// The rest is written once, for a type `Float` whose bits are a `FloatBits`, and included for each precision.
#define Float float
#define FloatBits uint
#define Complex Complex64
#define BY_PRECISION(single, twice) single
#include "lib/math/precision.glsl"

#if USES_FLOAT64
#define Float double
#define FloatBits uint64_t
#define Complex Complex128
#define BY_PRECISION(single, twice) twice
#include "lib/math/precision.glsl"
#endif

#endif
