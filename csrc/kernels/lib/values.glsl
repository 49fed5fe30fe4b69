// The types that kernels compute in, and the conversions between them and the stored dtypes.

#define BOOL 1
#define UINT8 2
#define UINT16 3
#define UINT32 4
#define UINT64 5
#define INT8 6
#define INT16 7
#define INT32 8
#define INT64 9
#define FLOAT16 10
#define BFLOAT16 11
#define FLOAT32 12
#define FLOAT64 13
#define COMPLEX32 14
#define COMPLEX64 15
#define COMPLEX128 16

#define KIND_BOOL 1
#define KIND_UNSIGNED 2
#define KIND_SIGNED 3
#define KIND_FLOAT 4
#define KIND_COMPLEX 5

// Each takes a dtype parameter, such as `Input`, and gives its value type.
// Converts any value, keeping the value type's full precision.
#define convert(Type, x) convert_value(Type(0ul), x)
// Converts any value, then rounds or wraps it as storing it would.
#define narrow(Type, x) narrow_value(Type(0ul), convert(Type, x))
// Reads what `scalar_bits` made on the host.
#define scalar(Type, bits) scalar_value(Type(0ul), bits)

struct ScalarBits {
  uint words[4];
};

// Structures rather than vectors, so that `a * b` fails to compile instead of multiplying by parts.
// Code for any dtype therefore says add, sub, mul and neg.
struct Complex64 {
  float re, im;
};

#if USES_FLOAT64
struct Complex128 {
  double re, im;
};
#define IF_FLOAT64(code) code
#else
#define IF_FLOAT64(code)
#endif

#define FOR_EACH_INTEGER_VALUE(F) F(int) F(uint) F(int64_t) F(uint64_t)
#define FOR_EACH_FLOAT_VALUE(F) F(float) IF_FLOAT64(F(double))
#define FOR_EACH_REAL_VALUE(F) FOR_EACH_INTEGER_VALUE(F) FOR_EACH_FLOAT_VALUE(F)
#define FOR_EACH_COMPLEX_VALUE(F) F(Complex64, float) IF_FLOAT64(F(Complex128, double))

#define REAL_BASICS(T)              \
  T real(T x) { return x; }         \
  T imag(T x) { return T(0); }      \
  T conj(T x) { return x; }         \
  T neg(T x) { return -x; }         \
  T add(T a, T b) { return a + b; } \
  T sub(T a, T b) { return a - b; } \
  T mul(T a, T b) { return a * b; } \
  bool is_nonzero(T x) { return x != T(0); }
FOR_EACH_REAL_VALUE(REAL_BASICS)
int real(bool x) { return int(x); }
int imag(bool x) { return 0; }
bool is_nonzero(bool x) { return x; }

#define COMPLEX_BASICS(T, Part)                                                              \
  Part real(T x) { return x.re; }                                                            \
  Part imag(T x) { return x.im; }                                                            \
  T conj(T x) { return T(x.re, -x.im); }                                                     \
  T neg(T x) { return T(-x.re, -x.im); }                                                     \
  T add(T a, T b) { return T(a.re + b.re, a.im + b.im); }                                    \
  T sub(T a, T b) { return T(a.re - b.re, a.im - b.im); }                                    \
  T mul(T a, T b) { return T(fma(a.re, b.re, -a.im * b.im), fma(a.re, b.im, a.im * b.re)); } \
  bool is_nonzero(T x) { return x.re != Part(0) || x.im != Part(0); }
FOR_EACH_COMPLEX_VALUE(COMPLEX_BASICS)

// Vulkan leaves a float that an integer cannot hold undefined. Here it gives the lowest integer, as on x86.
#define INTEGER_TO_INTEGER(T)         \
  int whole32(T x) { return int(x); } \
  int64_t whole64(T x) { return int64_t(x); }
#define FLOAT_TO_INTEGER(T)                                                   \
  int whole32(T x) { return int(abs(x) < 2147483648.0 ? x : -2147483648.0); } \
  int64_t whole64(T x) { return int64_t(abs(x) < 9223372036854775808.0 ? x : -9223372036854775808.0); }
FOR_EACH_INTEGER_VALUE(INTEGER_TO_INTEGER)
FOR_EACH_FLOAT_VALUE(FLOAT_TO_INTEGER)

#define to_int(x) whole32(real(x))
#define to_uint(x) uint(whole64(real(x)))
#define to_int64_t(x) whole64(real(x))
#define to_uint64_t(x) uint64_t(real(x))
#define to_float(x) float(real(x))
#define to_double(x) double(real(x))
#define to_Complex64(x) Complex64(float(real(x)), float(imag(x)))
#define to_Complex128(x) Complex128(double(real(x)), double(imag(x)))

// These round to nearest even.
uint bfloat16_bits(float x) {
  const uint bits = floatBitsToUint(x);
  return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
}

uint float16_bits_by_integers(float x) {
  const uint bits = floatBitsToUint(x);
  const uint sign_bit = bits >> 16 & 0x8000u;
  const uint magnitude = bits & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return sign_bit | 0x7e00u;
  // Below 2^-14 the result counts steps of 2^-24.
  if (magnitude < 0x38800000u) return sign_bit | uint(roundEven(uintBitsToFloat(magnitude) * 16777216.0));
  return sign_bit | min((magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1u)) >> 13, 0x7c00u);
}

// GLSL's own may truncate.
uint pack_float16(vec2 x) {
#if USES_FLOAT16 && HAS_FLOAT16 && KEEPS_FLOAT16_DENORMALS
  return packFloat2x16(f16vec2(x));
#else
  return float16_bits_by_integers(x.x) | float16_bits_by_integers(x.y) << 16;
#endif
}
#define packHalf2x16 pack_float16
uint float16_bits(float x) { return pack_float16(vec2(x, 0)); }

// GLSL's own may flush denormal numbers. Those count steps of 2^-24, and are normal in float32.
#if !KEEPS_FLOAT16_DENORMALS
vec2 unpack_float16(uint bits) {
  const uvec2 halves = uvec2(bits, bits >> 16);
  const uvec2 denormals = floatBitsToUint(vec2(halves & 0x3ffu) * (1.0 / 16777216.0)) | (halves & 0x8000u) << 16;
  return mix(unpackHalf2x16(bits), uintBitsToFloat(denormals), equal(halves & 0x7c00u, uvec2(0)));
}
#define unpackHalf2x16 unpack_float16
#endif
