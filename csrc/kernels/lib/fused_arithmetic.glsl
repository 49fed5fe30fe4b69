// What generated code calls on single elements; see torch_vk/_inductor/codegen/arithmetic.py.
#ifndef FUSED_ARITHMETIC_GLSL
#define FUSED_ARITHMETIC_GLSL

#include "lib/math.glsl"

bool is_below(int a, int b) { return a < b; }
#if SHORT_UNROLLING
// Lavapipe 22.3 gives a wrong order for a constant and an int that was widened to 64 bits.
bool is_below(int64_t a, int64_t b) { return (uint64_t(a) ^ 1ul << 63) < (uint64_t(b) ^ 1ul << 63); }
#else
bool is_below(int64_t a, int64_t b) { return a < b; }
#endif

#define UNFUSED_PRODUCT(T)      \
  T unfused_product(T a, T b) { \
    precise T product = a * b;  \
    return product;             \
  }
FOR_EACH_FLOAT_VALUE(UNFUSED_PRODUCT)

// The hardware's exponential, on a reduced argument: good to a few ULP at a third of the cost of `accurate_exp`.
float reduced_exp(float x) {
  const float n = clamp(floor(x * float(LOG2_E)), -126.0, 127.0);
  precise float rest = fma(n, 2.12194440e-4, fma(n, -0.693359375, x));
  return exp2(rest * float(LOG2_E)) * exp2(n);
}
IF_FLOAT64(double reduced_exp(double x) { return accurate_exp(x); })

#endif
