// The gamma function's family, for a floating-point T.
#include "lib/special/series.glsl"

// clang-format off
// lgamma(2 + u) / u, where t = 2u.
const T lgamma_near_two_terms[] = {
    T(0.41418612492156673LF), T(0.16322170068760065LF), T(-8.658972394126284e-3LF), T(6.727515726001485e-4LF),
    T(-6.13955696362823e-5LF), T(6.1100657970036e-6LF), T(-6.410003033826e-7LF), T(6.96224269277e-8LF),
    T(-7.7472487338e-9LF), T(8.774075141e-10LF), T(-1.00702669e-10LF), T(1.1678602e-11LF), T(-1.365687e-12LF),
    T(1.60794e-13LF), T(-1.904e-14LF), T(2.265e-15LF), T(-2.707e-16LF), T(3.25e-17LF)};
CHEBYSHEV_SERIES(lgamma_near_two, 9)
// clang-format on

// B2, B4, ...: enough for asymptotic series in x >= ASYMPTOTIC.
const T kBernoulli[] = {T(1 / 6.0LF),       T(-1 / 30.0LF), T(1 / 42.0LF),      T(-1 / 30.0LF),    T(5 / 66.0LF),
                        T(-691 / 2730.0LF), T(7 / 6.0LF),   T(-3617 / 510.0LF), T(43867 / 798.0LF)};
#define BERNOULLI_TERMS FOR_T(4, 9)
#define ASYMPTOTIC 10
#define EPSILON FOR_T(6e-8, 1e-16LF)

// What Stirling's formula leaves out of lgamma(x).
T stirling_rest(T x) {
  const T inverse = 1 / x;
  T sum = 0;
  UNROLL for (int k = BERNOULLI_TERMS; k > 0; --k)
    sum = sum * inverse * inverse + kBernoulli[k - 1] / (2 * k * (2 * k - 1));
  return sum * inverse;
}

T positive_lgamma(T x) {
  if (x >= ASYMPTOTIC) return (x - 0.5) * (log(x) - 1) + T(0.41893853320467274LF) + stirling_rest(x);
  const T steps = roundEven(x);
  const T u = x - steps;
  T product = steps == 0 ? x * (x + 1) : steps == 1 ? x : 1;
  for (T k = 2; k < steps; ++k) product *= u + k;
  return u * lgamma_near_two(2 * u) + (steps < 2 ? -log(product) : log(product));
}

T lgamma(T x) {
  if (isinf(x)) return INFINITY;
  T sine, cosine;
  sincospi(x, sine, cosine);
  const bool reflects = x < -1e-20;
  const T positive = positive_lgamma(reflects ? 1 - x : abs(x));
  return reflects ? (sine == 0 ? INFINITY : log(T(PI) / abs(sine)) - positive) : positive;
}

T digamma(T x) {
  if (x == 0) return copysign(T(INFINITY), -x);
  T result = 0;
  if (x < 0) {
    T sine, cosine;
    sincospi(x, sine, cosine);
    result = x == trunc(x) ? NAN : -T(PI) * cosine / sine;
    x = 1 - x;
  }
  for (; x < ASYMPTOTIC; ++x) result -= 1 / x;
  const T z = 1 / (x * x);
  T sum = 0;
  UNROLL for (int k = BERNOULLI_TERMS; k > 0; --k)
    sum = (sum + kBernoulli[k - 1] / (2 * k)) * z;
  return result + log(x) - 0.5 / x - sum;
}

T trigamma(T x) {
  const bool reflects = x < 0.5;
  const T sine = sin(T(PI) * x);
  if (reflects) x = 1 - x;
  T result = 0;
  for (; x < ASYMPTOTIC; ++x) result += 1 / (x * x);
  const T z = 1 / (x * x);
  T sum = 0;
  UNROLL for (int k = BERNOULLI_TERMS; k > 0; --k)
    sum = (sum + kBernoulli[k - 1]) * z;
  result += (1 + 0.5 / x + sum) / x;
  return reflects ? T(PI * PI) / (sine * sine) - result : result;
}

// The sum of (q + k)^-s over k >= 0, for q > 0: its first terms, then the Euler-Maclaurin formula.
T positive_zeta(T s, T q) {
  T sum = 0;
  T term;
  for (int k = 0;; ++k) {
    term = pow(q + k, -s);
    if (k >= ASYMPTOTIC && q + k > s || !(term > EPSILON * EPSILON * sum) || k == 100) {
      q += k;
      break;
    }
    sum += term;
  }
  sum += pow(q, 1 - s) / (s - 1) + 0.5 * term;
  if (term == 0 || isinf(sum)) return sum;
  term *= s / (2 * q);
  UNROLL for (int k = 1; k <= kBernoulli.length(); ++k) {
    sum += kBernoulli[k - 1] * term;
    term *= (s + 2 * k - 1) * (s + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
  }
  return sum;
}

T zeta(T s, T q) {
  if (s <= 1) return s == 1 ? INFINITY : NAN;
  if (q <= 0 && q == floor(q)) return INFINITY;
  if (q <= 0 && s != floor(s)) return NAN;
  if (isinf(q)) return NAN;
  if (!(q < 0)) return positive_zeta(s, q);
  // The negative terms are a difference of two such sums.
  const T below = ceil(q) - q;
  const T negative = (positive_zeta(s, below) - positive_zeta(s, 1 - q)) * (fmod(s, T(2)) == 0 ? 1 : -1);
  const T positive = positive_zeta(s, q - floor(q));
  // If both overflow, the nearer pole wins.
  return isinf(positive) && isinf(negative) ? (below < 0.5 ? negative : positive) : positive + negative;
}

// m - log(1 + m), where m = x/a - 1, without the cancellation.
T log_deficit(T a, T x) {
  const T m = (x - a) / a;
  if (abs(m) > 0.5) return m - log(x / a);
  const T s = m / (2 + m);
  return s * (m - 2 * s * s * odd_series(s * s, FOR_T(8, 17)));
}

// The regularized incomplete gamma function: the share of the integral above x if `upper`, or else below it.
T incomplete_gamma(T a, T x, bool upper) {
  if (a < 0 || x < 0 || a == 0 && !(x > 0) || isinf(a) && isinf(x)) return NAN;
  if (a == 0 || isinf(x)) return T(!upper);
  if (x == 0 || isinf(a)) return T(upper);
  if (isnan(a) || isnan(x)) return NAN;

  const T deficit = log_deficit(a, x);
  if (a > 1e4) {
    // Temme's uniform expansion, where the series below would be too long.
    const T eta = copysign(sqrt(2 * min(deficit, 1)), x - a);
    const T c0 = T(-1 / 3.0LF) + eta * (T(1 / 12.0LF) + eta * (T(-2 / 135.0LF) + eta * (T(1 / 864.0LF) + eta / 2835)));
    const T c1 = T(-1 / 540.0LF) + eta * (T(-1 / 288.0LF) + eta / 378) + T(25 / 6048.0LF) / a;
    const T rest = accurate_exp(-a * deficit) * rsqrt(T(2 * PI) * a) * (c0 + c1 / a);
    const T side = upper ? 1 : -1;
    return 0.5 * erfc(side * eta * sqrt(0.5 * a)) + side * rest;
  }

  // x^a e^-x / gamma(a + 1)
  const T factor = a >= ASYMPTOTIC ? accurate_exp(-a * deficit - stirling_rest(a)) * rsqrt(T(2 * PI) * a)
                                   : accurate_exp(a * log(x) - x - positive_lgamma(a + 1));
  if (x < a + 1) {
    T sum = 1;
    for (T term = 1, k = 1; term > EPSILON * sum; ++k) {
      term *= x / (a + k);
      sum += term;
    }
    const T below = min(factor * sum, 1);
    return upper ? 1 - below : below;
  }
  // Legendre's continued fraction, summed from its far end.
  T fraction = 0;
  for (T k = FOR_T(25, 100) + ceil(FOR_T(2, 3) * sqrt(a)); k > 0; --k)
    fraction = k * (a - k) / (x - a + 2 * k + 1 + fraction);
  const T above = factor * a / (x - a + 1 + fraction);
  return upper ? above : 1 - above;
}
