// The logarithm and the inverse of the normal distribution, for a floating-point T.
#include "lib/special/series.glsl"

T log_ndtr(T x) {
  const T t = x * T(SQRT_HALF);
  return x < -1 ? log(0.5 * positive_erfcx(-t)) - t * t : log1p(-0.5 * erfc(t));
}

// Steps of Chebyshev's method, which triples the correct digits: one in float32 is enough for it, and a second for
// float64. One solves erf(x) = y, and the other log(erfc(x) / 2) = target.
#define DEFINE_STEPS(F)                                                                        \
  F central_step(F x, F y) {                                                                   \
    const F newton = (y - erf(x)) * F(HALF_ROOT_PI) * exp(x * x);                              \
    return x + newton * (1 + newton * x);                                                      \
  }                                                                                            \
  F tail_step(F x, F target) {                                                                 \
    const F scaled_tail = 0.5 * positive_erfcx(x), excess = log(scaled_tail) - x * x - target; \
    const F newton = excess * scaled_tail * F(2 * HALF_ROOT_PI);                               \
    return x + newton * (1 - 0.5 * excess + newton * x);                                       \
  }
#define HALF_ROOT_PI 0.88622692545275801LF
DEFINE_STEPS(float)
IF_FLOAT64(DEFINE_STEPS(double))

// For |y| <= 1/2, from three terms of the Taylor series.
T central_erfinv(T y) {
  const float u = float(y) * float(HALF_ROOT_PI);
  const T x = central_step(u * (1 + u * u * (1 / 3.0 + u * u * (7 / 30.0))), float(y));
  return copysign(FOR_T(x, central_step(x, y)), y);
}

// The x with erfc(x) = 2p, for p <= 1/4, from formula 26.2.22 of Abramowitz and Stegun.
T tail_erfcinv(T p) {
  if (p <= 0) return p == 0 ? INFINITY : NAN;
  const T target = log(p);
  const float t = sqrt(-2 * float(target));
  const T x =
      tail_step((t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))) * float(SQRT_HALF), float(target));
  return FOR_T(x, tail_step(x, target));
}

T erfinv(T y) { return abs(y) <= 0.5 ? central_erfinv(y) : copysign(tail_erfcinv(0.5 * (1 - abs(y))), y); }

T ndtri(T p) {
  const T x = abs(p - 0.5) <= 0.25 ? central_erfinv(2 * p - 1) : copysign(tail_erfcinv(p < 0.5 ? p : 1 - p), p - 0.5);
  return x * T(2 * SQRT_HALF);
}
