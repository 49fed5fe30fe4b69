// All the functions of one precision; see math.glsl.
#define FRACTION_BITS BY_PRECISION(23, 52)
#define EXPONENT_BIAS BY_PRECISION(127, 1023)
#define SIGN_BIT BY_PRECISION(0x80000000u, 0x8000000000000000ul)
#define to_bits BY_PRECISION(floatBitsToUint, doubleBitsToUint64)
#define from_bits BY_PRECISION(uintBitsToFloat, uint64BitsToDouble)

// clang-format off: each builds on those before it.
#include "lib/math/arithmetic.glsl"
#include "lib/math/exponential.glsl"
#include "lib/math/trigonometric.glsl"
#include "lib/math/error_function.glsl"
#if USES_COMPLEX
#include "lib/math/complex.glsl"
#endif
// clang-format on

#undef FRACTION_BITS
#undef EXPONENT_BIAS
#undef SIGN_BIT
#undef to_bits
#undef from_bits
#undef Float
#undef FloatBits
#undef Complex
#undef BY_PRECISION
