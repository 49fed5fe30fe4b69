// Exponentials, logarithms, powers and the hyperbolic functions, from Taylor series on reduced arguments.

// The high part of ln 2 is short enough to multiply any exponent exactly.
#define LN_2_HIGH BY_PRECISION(0.693145751953125, 0.6931471803691238LF)
#define LN_2_LOW BY_PRECISION(1.4286068203094173e-06, 1.9082149292705877e-10LF)
// Past this, `exp` is zero or infinite.
#define EXP_LIMIT BY_PRECISION(104.0, 746.0LF)

// 1 / first! + x / (first + step)! + x^2 / (first + 2 step)! + ...
Float factorial_series(Float x, const int first, const int step, const int terms) {
  const Float inverses[] = {1,
                            1,
                            0.5,
                            Float(1 / 6.0LF),
                            Float(1 / 24.0LF),
                            Float(1 / 120.0LF),
                            Float(1 / 720.0LF),
                            Float(1 / 5040.0LF),
                            Float(1 / 40320.0LF),
                            Float(1 / 362880.0LF),
                            Float(1 / 3628800.0LF),
                            Float(1 / 39916800.0LF),
                            Float(1 / 479001600.0LF),
                            Float(1 / 6227020800.0LF),
                            Float(1 / 87178291200.0LF),
                            Float(1 / 1307674368000.0LF),
                            Float(1 / 20922789888000.0LF),
                            Float(1 / 355687428096000.0LF)};
  Float sum = inverses[first + (terms - 1) * step];
  UNROLL for (int k = terms - 2; k >= 0; --k)
    sum = sum * x + inverses[first + k * step];
  return sum;
}

// 1/3 + z/5 + z^2/7 + ..., so that atanh(s) = s + s^3 odd_series(s^2).
Float odd_series(Float z, const int terms) {
  Float sum = 1 / Float(2 * terms + 1);
  UNROLL for (int k = terms - 1; k > 0; --k)
    sum = sum * z + 1 / Float(2 * k + 1);
  return sum;
}

// e^(x + low) * 2^shift, to less than one ULP, for a small `low`.
Float scaled_exp(Float x, Float low, int shift) {
  const Float bounded = clamp(x, -EXP_LIMIT, EXP_LIMIT);
  const Float n = roundEven(bounded * Float(LOG2_E));
  precise Float r_high = fma(-n, LN_2_HIGH, bounded);
  const Float r_low = (abs(x) < EXP_LIMIT ? low : 0) - n * LN_2_LOW;
  const Float r = r_high + r_low;
  const Float series = factorial_series(r, 2, 1, BY_PRECISION(6, 12));
  precise Float sum = 1 + (r_high + fma(r * r, series, r_low));
  return isnan(x) ? x : times_power_of_two(sum, int(n) + shift);
}

Float accurate_exp(Float x) { return scaled_exp(x, Float(0), 0); }

Float accurate_exp2(Float x) {
  const Float bounded = clamp(x, -2 * EXP_LIMIT, 2 * EXP_LIMIT);
  const Float n = roundEven(bounded);
  return isnan(x) ? x : scaled_exp((bounded - n) * Float(LN_2), Float(0), int(n));
}

#if BY_PRECISION(0, 1)
double exp(double x) { return accurate_exp(x); }
double exp2(double x) { return accurate_exp2(x); }
#endif

// With the hardware's `exp`, so a large result is as loose as that.
Float expm1(Float x) { return abs(x) < 0.7 ? x * factorial_series(x, 1, 1, BY_PRECISION(9, 17)) : exp(x) - 1; }
Float accurate_expm1(Float x) { return x > 0.7 ? accurate_exp(x) - 1 : expm1(x); }

// Returns f, where |x| = (1 + f) 2^n and 1 + f is within a factor sqrt(2) of one.
Float reduce_for_log(Float x, out Float n) {
  int exponent;
  const FloatBits bits = significand(x, exponent);
  const int halve = int(bits > BY_PRECISION(0xb504f3u, 0x16a09e667f3bcdul));
  n = Float(exponent + FRACTION_BITS + halve);
  return from_bits(bits + (FloatBits(EXPONENT_BIAS - 1 - halve) << FRACTION_BITS)) - 1;
}

// log(1 + f) = 2 atanh(s), arranged so that the error of the division hardly counts.
Float reduced_log(Float f) {
  const Float s = f / (2 + f);
  const Float series = odd_series(s * s, BY_PRECISION(4, 10));
  precise Float sum = fma(-s, fma(-2 * s * s, series, f), f);
  return sum;
}

Float log_or_special(Float x, Float ordinary) {
  return (to_bits(x) & ~SIGN_BIT) == 0 ? -INFINITY : signbit(x) ? NAN : x < INFINITY ? ordinary : x;
}

Float log(Float x) {
  Float n;
  const Float rest = reduced_log(reduce_for_log(x, n));
  precise Float sum = fma(n, LN_2_HIGH, fma(n, LN_2_LOW, rest));
  return log_or_special(x, sum);
}

Float log2(Float x) {
  Float n;
  const Float rest = reduced_log(reduce_for_log(x, n));
  return log_or_special(x, n + rest * Float(LOG2_E));
}

Float log1p(Float x) {
  precise Float sum = 1 + x;
  precise Float lost = x - (sum - 1);
  return sum == 1 ? x : log(sum) + (sum > 0 && sum < 1e30 ? lost / sum : 0);
}

// log|x| = result + low, with some six bits more than a Float holds.
Float extended_log(Float x, out Float low) {
  Float n;
  const Float f = reduce_for_log(x, n);
  precise Float divisor = 2 + f;
  precise Float divisor_low = f - (divisor - 2);
  precise Float s = f / divisor;
  const Float s_low = (residual(f, s, divisor) - s * divisor_low) / divisor;
  const Float z = s * s;
  const Float tail = 2 * (s_low + z * (s_low + s * odd_series(z, BY_PRECISION(5, 11)))) + n * LN_2_LOW;
  precise Float head = fma(n, LN_2_HIGH, 2 * s);
  precise Float rest = sum_error(head, n * LN_2_HIGH, 2 * s) + tail;
  precise Float sum = head + rest;
  low = sum_error(sum, head, rest);
  return sum;
}

// Exact at powers of ten.
Float log10(Float x) {
  Float low;
  const Float high = extended_log(x, low);
  precise Float product = high * Float(LOG10_E);
  const Float rest = low * Float(LOG10_E) + high * BY_PRECISION(-1.0103050118726031e-08, 1.098319650216765e-17LF);
  return log_or_special(x, product + (rest - residual(product, high, Float(LOG10_E))));
}

Float pow(Float base, Float exponent) {
  Float low;
  const Float high = extended_log(base, low);
  precise Float product = exponent * high;
  Float power = scaled_exp(product, exponent * low - residual(product, exponent, high), 0);
  if (base == 0 || isinf(base) || isinf(exponent)) power = (abs(base) > 1) == (exponent > 0) ? INFINITY : 0;
  if (abs(base) == 1) power = 1;
  const bool whole = trunc(exponent) == exponent;
  if (signbit(base) && whole && trunc(exponent * 0.5) != exponent * 0.5) power = -power;
  if (isnan(base) || isnan(exponent) || base < 0 && base > -INFINITY && !whole) power = NAN;
  return exponent == 0 || base == 1 ? 1 : power;
}

Float sigmoid(Float x) { return 1 / (1 + exp(-x)); }

Float logaddexp(Float a, Float b) { return isinf(a) && a == b ? a : maximum(a, b) + log1p(exp(-abs(a - b))); }

Float cosh(Float x) {
  const Float half_exp = scaled_exp(abs(x), Float(0), -1);
  return half_exp + (half_exp < 1e30 ? 0.25 / half_exp : 0);
}

Float sinh(Float x) {
  if (abs(x) < 1) return x * factorial_series(x * x, 1, 2, BY_PRECISION(6, 9));
  const Float half_exp = scaled_exp(abs(x), Float(0), -1);
  return copysign(half_exp - (half_exp < 1e30 ? 0.25 / half_exp : 0), x);
}

Float tanh(Float x) {
#if BY_PRECISION(1, 0)
  // Near zero, Lambert's continued fraction. The two cases share one division.
  const float z = x * x;
  const float e = exp2(abs(x) * float(-2 * LOG2_E));
  const bool small = z < 0.5;
  const float dividend = small ? x * (1 + z * (1.0 / 9 + z * (1.0 / 945))) : 1 - e;
  const float divisor = small ? 1 + z * (4.0 / 9 + z * (1.0 / 63)) : 1 + e;
  return copysign(dividend / divisor, x);
#else
  const double e = expm1(-2 * abs(x));
  return copysign(e / (e + 2), x);
#endif
}

// Past 1e9 the square roots are x itself, in either precision, and would overflow.
Float asinh(Float x) {
  const Float a = abs(x);
  const bool large = a > 1e9;
  return copysign(log1p(large ? a : a + a * a / (1 + sqrt(1 + a * a))) + (large ? Float(LN_2) - 1 / a : 0), x);
}

Float acosh(Float x) {
  precise Float excess = x - 1;
  const bool large = x > 1e9;
  return x < 1 ? NAN : log1p(large ? excess : excess + sqrt(excess * (x + 1))) + (large ? Float(LN_2) : 0);
}

Float atanh(Float x) { return abs(x) > 1 ? NAN : copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x); }

#undef LN_2_HIGH
#undef LN_2_LOW
#undef EXP_LIMIT
