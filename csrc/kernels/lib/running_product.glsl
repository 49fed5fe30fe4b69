// A product of real or complex T, whose exponent is kept apart. No part of it overflows or underflows, so factors may
// meet in any grouping: a zero never meets an infinity that the grouping made.
#ifndef RUNNING_PRODUCT_GLSL
#define RUNNING_PRODUCT_GLSL
#include "lib/math.glsl"

struct Product {
  T fraction;  // From a half up to one, unless it is zero or not finite.
  int exponent;
  int lowest;  // The least exponent on the way, if the factors met in order.
};

// A float or a double below two to this power rounds to zero.
const int FLOAT_UNDERFLOW = -149, DOUBLE_UNDERFLOW = -1074;

float shifted(float x, int n) { return times_power_of_two(x, clamp(n, -250, 250)); }
IF_FLOAT64(double shifted(double x, int n) { return times_power_of_two(x, clamp(n, -2040, 2040)); })

#define PRODUCT_STEPS(C, Part)                                            \
  C shifted(C z, int n) { return C(shifted(z.re, n), shifted(z.im, n)); } \
  Part fraction_of(Part x, out int n) { return frexp(x, n); }             \
  C fraction_of(C z, out int n) {                                         \
    frexp(max(abs(z.re), abs(z.im)), n);                                  \
    return shifted(z, -n);                                                \
  }                                                                       \
  Part product_of_fractions(Part a, Part b, out int n) {                  \
    const Part x = a * b;                                                 \
    n = abs(x) < 0.5 ? -1 : 0;                                            \
    return n < 0 ? x + x : x;                                             \
  }                                                                       \
  C product_of_fractions(C a, C b, out int n) { return fraction_of(mul(a, b), n); }
FOR_EACH_COMPLEX_VALUE(PRODUCT_STEPS)

Product factor(T x) {
  int exponent;
  const T fraction = fraction_of(x, exponent);
  return Product(fraction, exponent, exponent);
}

Product multiply(Product a, Product b) {
  const int limit = 1 << 29;  // Two exponents add up without wrapping.
  int carry;
  const T fraction = product_of_fractions(a.fraction, b.fraction, carry);
  const int exponent = clamp(a.exponent + b.exponent + carry, -limit, limit);
  return Product(fraction, exponent, max(min(a.lowest, a.exponent + b.lowest), -limit));
}

// The CPU multiplies in order, so what has once underflowed there stays zero.
T value_of(Product p, int underflow) {
  return shifted(p.fraction, p.lowest < underflow ? 4 * DOUBLE_UNDERFLOW : p.exponent);
}

#endif
