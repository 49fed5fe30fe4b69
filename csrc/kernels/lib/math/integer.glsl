// The functions of integers. None passes through a float.

uint abs(uint x) { return x; }
uint64_t abs(uint64_t x) { return x; }

// `%` is undefined for negative operands. Dividing by zero gives zero: to raise is the operator's job.
#define INTEGER_MATH(T)                                                                               \
  bool isnan(T x) { return false; }                                                                   \
  bool isinf(T x) { return false; }                                                                   \
  bool signbit(T x) { return x < T(0); }                                                              \
  T sgn(T x) { return T(x > T(0)) - T(x < T(0)); }                                                    \
  T maximum(T a, T b) { return max(a, b); }                                                           \
  T minimum(T a, T b) { return min(a, b); }                                                           \
  T div(T a, T b) { return b == T(0) ? T(0) : signbit(b) && b == T(-1) ? -a : a / b; }                \
  T trunc_div(T a, T b) { return div(a, b); }                                                         \
  T fmod(T a, T b) { return b == T(0) ? T(0) : a - div(a, b) * b; }                                   \
  T remainder(T a, T b) {                                                                             \
    const T rest = fmod(a, b);                                                                        \
    return rest != T(0) && signbit(rest) != signbit(b) ? rest + b : rest;                             \
  }                                                                                                   \
  T floor_div(T a, T b) { return div(a, b) - T(fmod(a, b) != T(0) && signbit(a) != signbit(b)); }     \
  T gcd(T a, T b) {                                                                                   \
    while (b != T(0)) {                                                                               \
      const T rest = fmod(a, b);                                                                      \
      a = b;                                                                                          \
      b = rest;                                                                                       \
    }                                                                                                 \
    return abs(a);                                                                                    \
  }                                                                                                   \
  T pow(T base, T exponent) {                                                                         \
    if (signbit(exponent)) return abs(base) != T(1) ? T(0) : (exponent & T(1)) != T(0) ? base : T(1); \
    T power = T(1);                                                                                   \
    for (; exponent != T(0); exponent >>= 1) {                                                        \
      if ((exponent & T(1)) != T(0)) power *= base;                                                   \
      base *= base;                                                                                   \
    }                                                                                                 \
    return power;                                                                                     \
  }
FOR_EACH_INTEGER_VALUE(INTEGER_MATH)
#undef INTEGER_MATH
