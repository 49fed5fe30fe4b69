// Orthogonal polynomials, for a floating-point T. A degree is rounded towards zero, and a negative one gives zero.
#include "lib/special/series.glsl"

bool is_degree(T n) { return n > -1 && n < 9.2e18; }

// Runs a three-term recurrence from p = 1 and q = `first`. `next` may use k, the degree of q.
#define RETURN_RECURRENCE(first, next)                                   \
  T p = 1;                                                               \
  T q = first;                                                           \
  for (int64_t degree = 1; degree < int64_t(n) && !isnan(q); ++degree) { \
    const T k = T(degree);                                               \
    const T r = next;                                                    \
    p = q;                                                               \
    q = r;                                                               \
  }                                                                      \
  return n < 1 ? 1 : q

// The four kinds differ only in the polynomial of degree one, which is slope * x + offset.
T chebyshev(T x, T n, const T slope, const T offset) {
  if (!is_degree(n)) return 0;
  n = trunc(n);
  const T first = slope * x + offset;
  if (abs(x) == 1) return (1 + n * (first * x - 1)) * (x < 0 && fmod(n, T(2)) != 0 ? -1 : 1);
  if (n > 8 && abs(x) < 1) {
    T sine, cosine;
    sincos(n * acos(x), sine, cosine);
    return cosine + sine * (first - x) / complement(x);
  }
  RETURN_RECURRENCE(first, 2 * x * q - p);
}

// The physicists' with a `scale` of two, and the probabilists' with one. Past the limit every value overflows.
T hermite(T x, T n, const T scale) {
  if (!is_degree(n)) return 0;
  if (trunc(n) > FOR_T(128, 512)) return NAN;
  RETURN_RECURRENCE(scale * x, scale * (x * q - k * p));
}

T laguerre(T x, T n) {
  if (!is_degree(n) || x == 0) return T(is_degree(n));
  RETURN_RECURRENCE(1 - x, div((2 * k + (1 - x)) * q - k * p, k + 1));
}

T legendre(T x, T n) {
  if (!is_degree(n) || abs(x) == 1) return chebyshev(x, n, T(1), T(0));
  RETURN_RECURRENCE(x, div((2 * k + 1) * x * q - k * p, k + 1));
}
