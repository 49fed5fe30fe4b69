// The functions of complex numbers. The sign of a zero picks the side of a branch cut.

bool isnan(Complex z) { return isnan(z.re) || isnan(z.im); }
bool isinf(Complex z) { return isinf(z.re) || isinf(z.im); }
Float abs(Complex z) { return hypot(z.re, z.im); }
Float angle(Complex z) { return atan2(z.im, z.re); }
Complex scaled(Complex z, Float factor) { return Complex(z.re * factor, z.im * factor); }
Complex plus(Complex z, Float x) { return Complex(z.re + x, z.im); }
Complex times_i(Complex z) { return Complex(-z.im, z.re); }
Complex over_i(Complex z) { return Complex(z.im, -z.re); }

Complex sgn(Complex z) { return is_nonzero(z) ? Complex(div(z.re, abs(z)), div(z.im, abs(z))) : Complex(0, 0); }

// Smith's method, which squares nothing that could overflow. It multiplies by a reciprocal, to round as ATen does.
Complex div(Complex a, Complex b) {
  if (!is_nonzero(b)) return Complex(a.re == 0 ? NAN : a.re * INFINITY, a.im == 0 ? NAN : a.im * INFINITY);
  if (abs(b.re) < abs(b.im)) {
    a = over_i(a);
    b = over_i(b);
  }
  const Float ratio = div(b.im, b.re);
  const Float shrink = abs(b.re) > BY_PRECISION(4e37, 2e307LF) ? 0.125 : 1.0;  // Keeps the reciprocal normal.
  a = scaled(a, shrink);
  b = scaled(b, shrink);
  return scaled(Complex(fma(a.im, ratio, a.re), fma(-a.re, ratio, a.im)), reciprocal(fma(b.im, ratio, b.re)));
}

Complex reciprocal(Complex z) { return div(Complex(1, 0), z); }

Complex lerp(Complex from, Complex to, Complex weight) {
  const Complex span = sub(to, from);
  return abs(weight) < 0.5 ? add(from, mul(weight, span)) : add(to, mul(plus(weight, Float(-1)), span));
}

Complex sqrt(Complex z) {
  if (isinf(z.im)) return Complex(INFINITY, z.im);
  if (!is_nonzero(z)) return Complex(0, z.im);
  const Float scale = max(abs(z.re), abs(z.im)) > 1 ? 0.5 : 2.0;
  const Complex w = scaled(z, scale * scale);
  const Float larger = sqrt(0.5 * (abs(w.re) + abs(w))) / scale;
  const Float smaller = div(abs(z.im), 2 * larger);
  return z.re < 0 ? Complex(smaller, copysign(larger, z.im)) : Complex(larger, copysign(smaller, z.im));
}

Complex rsqrt(Complex z) { return reciprocal(sqrt(z)); }

Complex polar(Float magnitude, Float phase) {
  Float sine, cosine;
  sincos(phase, sine, cosine);
  return Complex(magnitude * cosine, magnitude * sine);
}

Complex exp(Complex z) {
  if (isinf(z.re) && !isfinite(z.im)) return z.re < 0 ? Complex(0, 0) : Complex(z.re, NAN);
  // In two factors, as the modulus may overflow while the parts do not.
  const Float first = z.re > 80 && z.im != 0 ? 0.5 * z.re : z.re;
  const Complex result = polar(accurate_exp(first), z.im);
  return z.im == 0 ? Complex(result.re, z.im) : first < z.re ? scaled(result, accurate_exp(first)) : result;
}

Complex accurate_exp(Complex z) { return exp(z); }
Complex accurate_exp2(Complex z) { return exp(scaled(z, Float(LN_2))); }

Complex accurate_expm1(Complex z) {
  Float sine, cosine;
  sincos(z.im, sine, cosine);
  const Float versine = cosine > 0 ? sine * sine / (1 + cosine) : 1 - cosine;
  return Complex(accurate_expm1(z.re) * cosine - versine, accurate_exp(z.re) * sine);
}

Complex log(Complex z) {
  const Float larger = maximum(abs(z.re), abs(z.im));
  const Float smaller = minimum(abs(z.re), abs(z.im));
  precise Float excess = (larger - 1) * (larger + 1) + smaller * smaller;
  if (larger > 0.5 && larger < 2) return Complex(0.5 * log1p(excess), angle(z));
  return Complex(larger > 1e30 ? log(abs(scaled(z, Float(0.5)))) + Float(LN_2) : log(abs(z)), angle(z));
}

Complex log2(Complex z) { return scaled(log(z), Float(LOG2_E)); }
Complex log10(Complex z) { return scaled(log(z), Float(LOG10_E)); }

Complex log1p(Complex z) {
  const Complex result = log(plus(z, Float(1)));
  return abs(z.re) + abs(z.im) < 0.5 ? Complex(0.5 * log1p(z.re * (2 + z.re) + z.im * z.im), result.im) : result;
}

// Where an infinite number points. A NaN beside the infinity counts as zero.
Complex heading(Complex z) {
  if (isinf(z)) return Complex(isinf(z.re) ? sgn(z.re) : 0, isinf(z.im) ? sgn(z.im) : 0);
  return Complex(isnan(z.re) ? 0 : z.re, isnan(z.im) ? 0 : z.im);
}

Complex pow(Complex base, Complex exponent) {
  if (!is_nonzero(exponent)) return Complex(1, 0);
  const Complex logarithm = log(base);
  const Complex product = mul(exponent, logarithm);
  // As in C's annex G, an infinite factor does not give two NaNs.
  const bool lost = isnan(product.re) && isnan(product.im) && (isinf(exponent) || isinf(logarithm));
  return exp(lost ? scaled(mul(heading(exponent), heading(logarithm)), Float(INFINITY)) : product);
}

Complex sigmoid(Complex z) { return reciprocal(plus(exp(neg(z)), Float(1))); }

Complex logaddexp(Complex a, Complex b) {
  if (isnan(a) || isnan(b)) return Complex(NAN, NAN);
  const Complex larger = a.re < b.re ? b : a;
  const Complex smaller = a.re < b.re ? a : b;
  if (isinf(a.re) && a.re == b.re) return a.re < 0 ? smaller : log(add(exp(a), exp(b)));
  return add(larger, log1p(exp(sub(smaller, larger))));
}

// A zero factor wins over an infinite one.
Float vanishing_product(Float a, Float b) { return a == 0 && !isfinite(b) ? a : b == 0 && !isfinite(a) ? b : a * b; }

// (first cos y, second sin y), where y need not be finite.
Complex hyperbolic_parts(Float first, Float second, Complex z) {
  Float sine, cosine;
  sincos(z.im, sine, cosine);
  const Float re = isinf(z.re) && !isfinite(z.im) ? INFINITY : vanishing_product(first, cosine);
  return Complex(re, vanishing_product(second, sine));
}

Complex sinh(Complex z) { return hyperbolic_parts(sinh(z.re), cosh(z.re), z); }
Complex cosh(Complex z) { return hyperbolic_parts(cosh(z.re), sinh(z.re), z); }

Complex tanh(Complex z) {
  if (isinf(z.re)) return Complex(sgn(z.re), 0);
  Float sine, cosine;
  sincos(z.im, sine, cosine);
  if (abs(z.re) > 20) return Complex(isnan(sine) ? NAN : sgn(z.re), 4 * sine * cosine * accurate_exp(-2 * abs(z.re)));
  const Float s = sinh(z.re);
  const Float divisor = s * s + cosine * cosine;
  return Complex(z.re == 0 ? z.re : s * sqrt(1 + s * s) / divisor, z.im == 0 ? z.im : sine * cosine / divisor);
}

Complex sin(Complex z) {
  const Complex swapped = sinh(Complex(z.im, z.re));
  return Complex(swapped.im, swapped.re);
}

Complex cos(Complex z) { return cosh(times_i(z)); }
Complex tan(Complex z) { return over_i(tanh(times_i(z))); }

Complex sinc(Complex z) { return is_nonzero(z) ? div(sin(scaled(z, Float(PI))), scaled(z, Float(PI))) : Complex(1, 0); }

// The inverse functions follow Kahan, "Branch cuts for complex elementary functions", 1987. Far from the origin,
// where his products would overflow, each is a logarithm.
bool is_far(Complex z) { return abs(z.re) > 1e9 || abs(z.im) > 1e9; }

Complex asin(Complex z) {
  if (is_far(z)) return Complex(atan2(z.re, abs(z.im)), copysign(log(z).re + Float(LN_2), z.im));
  const Complex a = sqrt(plus(neg(z), Float(1)));
  const Complex b = sqrt(plus(z, Float(1)));
  return Complex(z.re == 0 ? z.re : atan2(z.re, a.re * b.re - a.im * b.im), asinh(a.re * b.im - a.im * b.re));
}

Complex acos(Complex z) {
  if (is_far(z)) return Complex(atan2(abs(z.im), z.re), -copysign(log(z).re + Float(LN_2), z.im));
  const Complex a = sqrt(plus(neg(z), Float(1)));
  const Complex b = sqrt(plus(z, Float(1)));
  return Complex(z.re == 0 ? Float(PI / 2) : 2 * atan2(a.re, b.re), asinh(b.re * a.im - b.im * a.re));
}

Complex asinh(Complex z) { return over_i(asin(times_i(z))); }

Complex acosh(Complex z) {
  const Complex w = acos(z);
  return Complex(abs(w.im), copysign(w.re, z.im));
}

Complex atanh(Complex z) {
  if (is_far(z)) return Complex(isinf(z) ? 0 : reciprocal(z).re, isnan(z.im) ? z.im : copysign(Float(PI / 2), z.im));
  const Float x = abs(z.re);
  precise Float gap = 1 - x;
  const Float re = x == 0                         ? x
                   : gap == 0 && abs(z.im) < 1e-9 ? -0.5 * log(0.5 * abs(z.im))
                                                  : 0.25 * log1p(4 * x / (gap * gap + z.im * z.im));
  return Complex(copysign(re, z.re), 0.5 * atan2(2 * z.im, gap * (1 + x) - z.im * z.im));
}

Complex atan(Complex z) { return over_i(atanh(times_i(z))); }
