// Roots of sums of squares that do not underflow. A float below 1e-19 has a denormal square, which a device may flush.
// So a second sum takes the magnified elements' squares. It may overflow, and serves only when the first is tiny.
#ifndef SQUARES_GLSL
#define SQUARES_GLSL
#include "lib/math.glsl"

const float MAGNIFICATION = 1208925819614629174706176.0;  // 2^80: the least normal float's square is then normal.
const float TINY_SUM = 1.0 / 1152921504606846976.0;       // 2^-60: above it, the squares that were lost do not count.

// The real part of a * conj(b), with both magnified. Doubles have the range to do without.
float magnified_product(float a, float b) {
  precise float product = (a * MAGNIFICATION) * (b * MAGNIFICATION);
  return product;
}
float magnified_product(Complex64 a, Complex64 b) {
  return magnified_product(a.re, b.re) + magnified_product(a.im, b.im);
}

// The root of `sum` over `divisor`.
float root_of_squares(float sum, float magnified, float divisor) {
  const bool tiny = sum < TINY_SUM && magnified < INFINITY;
  return sqrt(div(tiny ? magnified : sum, divisor)) * (tiny ? 1 / MAGNIFICATION : 1);
}

#if USES_FLOAT64
double magnified_product(double a, double b) { return 0; }
double magnified_product(Complex128 a, Complex128 b) { return 0; }
double root_of_squares(double sum, double magnified, double divisor) { return sqrt(div(sum, divisor)); }
#endif

#define magnified_square(x) magnified_product(x, x)

#endif
