// Bessel functions of order n, which is 0 or 1, and Airy's Ai, for a floating-point T.
// Near zero each is a power series, and further out an expansion of what its asymptotic form leaves.
#include "lib/special/bessel_series.glsl"

#define EULER T(0.57721566490153286LF)

// With `direction` 1 or -1, `first` is I_n(x) or J_n(x), and `second` is the series that the logarithmic
// solution is made of: the same terms, each times log(x/2) - (digamma(k + 1) + digamma(k + n + 1)) / 2.
void power_series(T x, const int n, T direction, const int terms, out T first, out T second) {
  const T z = direction * 0.25 * x * x;
  T term = n == 0 ? 1 : 0.5 * x;
  T harmonic = 0.5 * n;
  first = term;
  second = term * harmonic;
  UNROLL for (int k = 1; k < terms; ++k) {
    term *= z * (1 / T(k * (k + n)));
    harmonic += 0.5 / T(k) + 0.5 / T(k + n);
    first += term;
    second += term * harmonic;
  }
  second = (log(x) + (EULER - T(LN_2))) * first - second;
}

// With `scaled`, times e^-|x|.
T bessel_i(T x, const int n, const bool scaled) {
  const T a = abs(x);
  T result, unused;
  if (a <= 8) {
    power_series(a, n, T(1), FOR_T(15, 23), result, unused);
    if (scaled) result *= accurate_exp(-a);
  } else {
    result = (n == 0 ? far_i0(16 / a - 1) : far_i1(16 / a - 1)) * rsqrt(a);
    if (!scaled) result *= accurate_exp(a);
  }
  return n == 0 ? result : copysign(result, x);
}

// With `scaled`, times e^x.
T bessel_k(T x, const int n, const bool scaled) {
  if (x <= 0) return x == 0 ? INFINITY : NAN;
  if (!(x <= 2)) return (n == 0 ? far_k0(4 / x - 1) : far_k1(4 / x - 1)) * rsqrt(x) * (scaled ? 1 : accurate_exp(-x));
  T first, second;
  power_series(x, n, T(1), FOR_T(8, 13), first, second);
  return (n == 0 ? -second : 1 / x + second) * (scaled ? accurate_exp(x) : 1);
}

// The real and imaginary parts of (p + iq) e^(i (phase - pi/4)).
void rotate(T p, T q, T phase, out T re, out T im) {
  T sine, cosine;
  sincos(phase, sine, cosine);
  re = (p * (sine + cosine) - q * (sine - cosine)) * T(SQRT_HALF);
  im = (p * (sine - cosine) + q * (sine + cosine)) * T(SQRT_HALF);
}

// J_n(x) and Y_n(x), for x >= 0.
void bessel_jy(T x, const int n, out T j, out T y) {
  if (x <= 4) {
    power_series(x, n, T(-1), FOR_T(11, 17), j, y);
    y = x == 0 ? -INFINITY : T(2 / PI) * (n == 0 ? y : y - 1 / x);
    return;
  }
  const T t = 32 / (x * x) - 1;
  const T size = rsqrt(x) * T(0.79788456080286536LF);
  // Order one lags a quarter turn behind.
  rotate(size * (n == 0 ? far_p0(t) : far_q1(t) / x), size * (n == 0 ? far_q0(t) / x : -far_p1(t)), x, j, y);
}

T bessel_j(T x, const int n) {
  T j, y;
  bessel_jy(abs(x), n, j, y);
  return n == 1 && x < 0 ? -j : j;
}

T bessel_y(T x, const int n) {
  T j, y;
  bessel_jy(abs(x), n, j, y);
  return x < 0 ? NAN : y;
}

T airy_ai(T x) {
  if (isinf(x)) return NAN;
  const T root = sqrt(abs(x));
  const T z = div(2 * abs(x) * root, T(3));
  if (x > 0 && z > 2) return far_airy(4 / z - 1) * rsqrt(root) * accurate_exp(-z);
  if (x < 0 && z > 4) {
    const T t = 32 / (z * z) - 1;
    // The sum is rounded, as on the CPU. That loses no more than the rounding of z has.
    precise T phase = z + T(PI / 4);
    T sine, cosine;
    sincos(phase, sine, cosine);
    return (far_airy_p(t) * sine + far_airy_q(t) / z * cosine) * rsqrt(root);
  }
  T even = T(0.35502805388781724LF);
  T odd = T(-0.25881940379280680LF) * x;
  T sum = even + odd;
  UNROLL for (int k = 3; k < FOR_T(33, 51); k += 3) {
    even *= x * x * x * (1 / T(k * (k - 1)));
    odd *= x * x * x * (1 / T(k * (k + 1)));
    sum += even + odd;
  }
  return sum;
}
