// Signs, order, division and roots. `fma` need not fuse, so nothing here counts on it.

bool signbit(Float x) { return (to_bits(x) & SIGN_BIT) != 0; }
bool isfinite(Float x) { return abs(x) < INFINITY; }
Float copysign(Float x, Float from) { return from_bits(to_bits(x) & ~SIGN_BIT | to_bits(from) & SIGN_BIT); }
Float sgn(Float x) { return Float(x > 0) - Float(x < 0); }

// Unlike `max` and `min`, these keep a NaN.
Float maximum(Float a, Float b) { return a > b || isnan(a) ? a : b; }
Float minimum(Float a, Float b) { return a < b || isnan(a) ? a : b; }

// `n` may be twice as large as any exponent.
Float times_power_of_two(Float x, int n) {
  const int first = n >> 1;
  precise Float scaled = x * from_bits(FloatBits(first + EXPONENT_BIAS) << FRACTION_BITS);
  precise Float product = scaled * from_bits(FloatBits(n - first + EXPONENT_BIAS) << FRACTION_BITS);
  return product;
}

// For finite, nonzero x: |x| = result * 2^exponent, where the result's highest bit is bit FRACTION_BITS.
FloatBits significand(Float x, out int exponent) {
  const FloatBits one = FloatBits(1) << FRACTION_BITS;
  FloatBits bits = to_bits(x) & ~SIGN_BIT;
  exponent = -EXPONENT_BIAS - FRACTION_BITS;
  if (bits < one) {
    bits = to_bits(Float(bits));
    exponent += exponent + 1;
  }
  exponent += int(bits >> FRACTION_BITS);
  return bits & one - 1 | one;
}

Float frexp(Float x, out int exponent) {
  const Float fraction =
      Float(significand(x, exponent)) * from_bits(FloatBits(EXPONENT_BIAS - FRACTION_BITS - 1) << FRACTION_BITS);
  const bool ordinary = isfinite(x) && (to_bits(x) & ~SIGN_BIT) != 0;
  exponent = ordinary ? exponent + FRACTION_BITS + 1 : 0;
  return ordinary ? copysign(fraction, x) : x;
}

// What rounding took from `sum`, which is a + b (Knuth's two-sum).
Float sum_error(Float sum, Float a, Float b) {
  precise Float part = sum - a;
  precise Float error = (a - (sum - part)) + (b - part);
  return error;
}

// product - a * b, for a product within a few ULP of that. Halves of a and b multiply exactly (Dekker, 1971).
Float residual(Float product, Float a, Float b) {
  const FloatBits mask = ~FloatBits(0) << BY_PRECISION(12, 27);
  const Float a_high = from_bits(to_bits(a) & mask);
  const Float b_high = from_bits(to_bits(b) & mask);
  precise Float a_low = a - a_high;
  precise Float b_low = b - b_high;
  precise Float rest = fma(-a_low, b_low, fma(-a_low, b_high, fma(-a_high, b_low, fma(-a_high, b_high, product))));
  return rest;
}

// Whether `residual` is safe from underflow, given the smallest of its arguments.
bool has_residual(Float smallest) { return abs(smallest) > BY_PRECISION(1e-30, 1e-290LF); }

Float div(Float a, Float b) {
  // Division is specified only while the divisor and its reciprocal are normal numbers.
  const bool tiny = abs(b) < BY_PRECISION(2e-38, 3e-308LF);
  const Float scale = abs(b) > BY_PRECISION(8e37, 4e307LF) ? 0.25 : tiny ? Float(FloatBits(2) << FRACTION_BITS) : 1.0;
  precise Float dividend = a * scale;
  precise Float divisor = b * scale;
  precise Float estimate = dividend / divisor;
  precise Float correction = residual(dividend, estimate, divisor) / divisor;
  precise Float corrected = estimate + correction;
  return abs(correction) < abs(estimate) && has_residual(min(min(abs(a), abs(b)), abs(estimate))) ? corrected
                                                                                                  : estimate;
}

Float reciprocal(Float x) { return div(Float(1), x); }

Float sqrt(Float x) {
  const Float estimate = x > 0 && x < INFINITY ? hardware_sqrt(x) : x < 0 ? NAN : x;
  const Float correction = residual(x, estimate, estimate) / (2 * estimate);
  return abs(correction) < estimate && has_residual(x) ? estimate + correction : estimate;
}

Float rsqrt(Float x) {
  return x > 0 ? BY_PRECISION(inversesqrt(x), reciprocal(sqrt(x))) : x == 0 ? copysign(Float(INFINITY), x) : NAN;
}

// Correctly rounded, as ATen's gradient of a complex maximum norm compares it with a wider one for equality.
Float hypot(Float a, Float b) {
  if (isinf(a) || isinf(b)) return INFINITY;
  int exponent;
  frexp(max(abs(a), abs(b)), exponent);
  a = times_power_of_two(a, -exponent);
  b = times_power_of_two(b, -exponent);
  precise Float a_squared = a * a;
  precise Float b_squared = b * b;
  precise Float sum = a_squared + b_squared;
  const Float root = hardware_sqrt(sum);
  const Float lost = sum_error(sum, a_squared, b_squared) - residual(a_squared, a, a) - residual(b_squared, b, b);
  return times_power_of_two(sum > 0 ? root + (residual(sum, root, root) + lost) / (2 * root) : sum, exponent);
}

// Exact, by long division of the significands.
Float fmod(Float a, Float b) {
  if (!isfinite(a) || !(abs(b) > 0)) return NAN;
  if (abs(a) < abs(b)) return a;
  int a_exponent, b_exponent;
  const FloatBits divisor = significand(b, b_exponent);
  FloatBits rest = significand(a, a_exponent);
  int places = a_exponent - b_exponent;
  do {
    const int step = min(places, BY_PRECISION(8, 11));
    rest = (rest << step) % divisor;
    places -= step;
  } while (places > 0);
  return copysign(times_power_of_two(Float(rest), b_exponent), a);
}

// These two round the quotient down, as Python's % and // do.
Float remainder(Float a, Float b) {
  const Float rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

Float floor_div(Float a, Float b) {
  if (b == 0) return a / b;
  const Float rest = fmod(a, b);
  const Float nearly = div(a - rest, b) - Float(rest != 0 && (rest < 0) != (b < 0));
  if (nearly == 0) return from_bits((to_bits(a) ^ to_bits(b)) & SIGN_BIT);
  return floor(nearly) + Float(nearly - floor(nearly) > 0.5);
}

Float trunc_div(Float a, Float b) { return trunc(div(a, b)); }

// Exact at both ends.
Float lerp(Float from, Float to, Float weight) {
  precise Float span = to - from;
  return abs(weight) < 0.5 ? from + weight * span : to - span * (1 - weight);
}
