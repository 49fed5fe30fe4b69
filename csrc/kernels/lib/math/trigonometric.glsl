// The trigonometric functions and their inverses, for arguments of any size.

// Returns r within pi/4 of zero, where x = r + quadrant * pi/2, modulo whole turns.
Float reduce_angle(Float x, out int quadrant) {
  if (!(abs(x) > BY_PRECISION(1e4, 1e7) && isfinite(x))) {
    // All but the last piece of pi/2 multiply n exactly (Cody and Waite, 1980).
    const Float n = roundEven(x * Float(2 / PI));
    precise Float r = fma(-n, BY_PRECISION(1.5703125, 1.570796325802803LF), x);
    r = fma(-n, BY_PRECISION(4.837512969970703e-4, 9.920935791635221e-10LF), r);
    r = fma(-n, BY_PRECISION(7.549533620476723e-08, 5.17018297889025e-19LF), r);
    r = fma(-n, BY_PRECISION(2.563344151594519e-12, 2.9038559739793605e-28LF), r);
    quadrant = int(n);
    return n == 0 ? x : r;
  }
  int exponent;
  const uint64_t whole = significand(x, exponent);
  uint64_t high, low;
  quarter_turns(whole, exponent, high, low);
  const bool past_half = (high >> 61 & 1) != 0;
  quadrant = (int(high >> 62) + int(past_half)) * (x < 0 ? -1 : 1);
  const uint64_t flip = past_half ? ~0ul : 0ul;
  const Float unit = Float(1 / 18446744073709551616.0LF);
  const Float r = (Float((high ^ flip) & ~0ul >> 2) + Float(low ^ flip) * unit) * unit * Float(2 * PI);
  return past_half != x < 0 ? -r : r;
}

// The sine and cosine of r + quadrant * pi/2.
void reduced_sincos(Float r, int quadrant, out Float sine, out Float cosine) {
  const Float z = -r * r;
  const Float s = r == 0 ? r : r + r * z * factorial_series(z, 3, 2, BY_PRECISION(4, 8));
  const Float c = factorial_series(z, 0, 2, BY_PRECISION(6, 9));
  sine = (quadrant & 1) == 0 ? s : c;
  cosine = (quadrant & 1) == 0 ? c : s;
  if ((quadrant & 2) != 0) sine = -sine;
  if ((quadrant + 1 & 2) != 0) cosine = -cosine;
}

void sincos(Float x, out Float sine, out Float cosine) {
  int quadrant;
  const Float r = reduce_angle(x, quadrant);
  reduced_sincos(r, quadrant, sine, cosine);
}

// Of pi * x, which needs no long reduction and is exact at multiples of a half.
void sincospi(Float x, out Float sine, out Float cosine) {
  precise Float within_turn = x - 2 * roundEven(x * 0.5);
  const Float n = roundEven(2 * within_turn);
  precise Float r = within_turn - 0.5 * n;
  reduced_sincos(r * Float(PI), int(n), sine, cosine);
}

Float sin(Float x) {
  Float sine, cosine;
  sincos(x, sine, cosine);
  return sine;
}

Float cos(Float x) {
  Float sine, cosine;
  sincos(x, sine, cosine);
  return cosine;
}

Float tan(Float x) {
  Float sine, cosine;
  sincos(x, sine, cosine);
  return sine / cosine;
}

Float sinc(Float x) { return x == 0 ? 1 : sin(Float(PI) * x) / (Float(PI) * x); }

Float atan2(Float y, Float x) {
  const bool steep = abs(y) > abs(x);
  Float t = abs(y) == abs(x) ? Float(x != 0) : div(steep ? abs(x) : abs(y), steep ? abs(y) : abs(x));
  // Past tan(pi/8), measure from the diagonal.
  const bool diagonal = t > 0.41421356;
  if (diagonal) t = (t - 1) / (t + 1);
  Float result = t - t * t * t * odd_series(-t * t, BY_PRECISION(8, 20));
  if (diagonal) result += Float(PI / 4);
  if (steep) result = Float(PI / 2) - result;
  return copysign(signbit(x) ? Float(PI) - result : result, y);
}

Float atan(Float x) { return atan2(x, Float(1)); }

Float complement(Float x) {
  precise Float square = (1 - x) * (1 + x);
  return sqrt(square);
}

Float asin(Float x) { return atan2(x, complement(x)); }
Float acos(Float x) { return atan2(complement(x), x); }
Float angle(Float x) { return isnan(x) ? x : x < 0 ? Float(PI) : 0; }
