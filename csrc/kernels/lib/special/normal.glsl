// The logarithm and the inverse of the normal distribution, for a floating-point T.
#include "lib/special/series.glsl"

#define NEWTON_STEPS FOR_T(2, 3)

T log_ndtr(T x) {
  const T t = x * T(SQRT_HALF);
  return x < -1 ? log(0.5 * positive_erfcx(-t)) - t * t : log1p(-0.5 * erfc(t));
}

// For |y| <= 1/2: three terms of the Taylor series, then Newton's method.
T central_erfinv(T y) {
  const T half_root_pi = T(0.88622692545275801LF);
  const T u = y * half_root_pi;
  T x = u * (1 + u * u * (T(1 / 3.0LF) + u * u * T(7 / 30.0LF)));
  for (int step = 0; step < NEWTON_STEPS; ++step) x -= (erf(x) - y) * half_root_pi * exp(x * x);
  return copysign(x, y);
}

// The x with erfc(x) = 2p, for p <= 1/4: formula 26.2.22 of Abramowitz and Stegun, then Newton's method on logarithms.
T tail_erfcinv(T p) {
  if (p <= 0) return p == 0 ? INFINITY : NAN;
  const T target = log(p);
  const T t = sqrt(-2 * target);
  T x = (t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t))) * T(SQRT_HALF);
  for (int step = 0; step < NEWTON_STEPS; ++step) {
    const T scaled_tail = 0.5 * positive_erfcx(x);
    x += (log(scaled_tail) - x * x - target) * scaled_tail * T(1.7724538509055160LF);
  }
  return x;
}

T erfinv(T y) { return abs(y) <= 0.5 ? central_erfinv(y) : copysign(tail_erfcinv(0.5 * (1 - abs(y))), y); }

T ndtri(T p) {
  const T x = abs(p - 0.5) <= 0.25 ? central_erfinv(2 * p - 1) : copysign(tail_erfcinv(p < 0.5 ? p : 1 - p), p - 0.5);
  return x * T(2 * SQRT_HALF);
}
