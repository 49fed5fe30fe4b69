// The error function and its relatives. Unless noted, polynomials interpolate at Chebyshev nodes.

// e^(x^2) erfc(x) for x >= 0. Times 1 + 2x, it is smooth in t (Shepherd and Laframboise, 1981).
Float positive_erfcx(Float x) {
#if BY_PRECISION(1, 0)
  const float coefficients[] = {1.23299506,    -0.139621111,  0.0153838429,   0.0680966615,
                                -0.101088255,  0.0937375279,  -0.0661178638,  0.037146499,
                                -0.0166173463, 5.07629079e-3, -3.65908313e-4, -2.46280404e-4};
#else
  const double coefficients[] = {
      1.2329951186255525LF,     -0.13962111684056249LF,   0.015379652102610162LF,   0.068097054254686208LF,
      -0.10103906603585294LF,   0.093732834998651721LF,   -0.066330365820503671LF,  0.037167515531843196LF,
      -0.016197733979924258LF,  5.031970032548695e-3LF,   -7.5777371418388841e-4LF, -1.9925700412184814e-4LF,
      1.506231178516207e-4LF,   -2.4398117942079951e-5LF, -1.1225140354449657e-5LF, 5.7072395736932574e-6LF,
      2.9805960553227689e-7LF,  -8.2180206548130448e-7LF, 7.1119124280104235e-8LF,  1.0683442926744586e-7LF,
      -1.6357383982124768e-8LF, -1.2544825403855519e-8LF, 1.5712153638319064e-9LF,  9.6554082254828637e-10LF};
#endif
  const Float t = x < 1e30 ? (x - 4) / (x + 4) : 1;
  POLYNOMIAL(Float, sum, t, coefficients);
  return 0.5 * sum / (x + 0.5);
}

// e^(factor x^2), without the error of rounding the square. `factor` is a power of two, of either sign.
Float exp_square(Float x, Float factor) {
  precise Float square = x * x;
  return scaled_exp(factor * square, -factor * residual(square, x, x), 0);
}

Float erfcx(Float x) { return x < 0 ? 2 * exp_square(x, Float(1)) - positive_erfcx(-x) : positive_erfcx(x); }

Float erfc(Float x) {
  const Float tail = positive_erfcx(abs(x)) * exp_square(x, Float(-1));
  return x < 0 ? 2 - tail : tail;
}

// The probability that a standard normal variable exceeds |x|. As a float it has an absolute error of 1e-7,
// and is short enough for GELU to run at the memory's speed.
Float normal_tail(Float x) {
#if BY_PRECISION(1, 0)
  // A minimax fit of the logarithm, weighted by the result. It falls without bound, so x needs no limit.
  const float coefficients[] = {-1,
                                -1.15110796,
                                -0.459176485,
                                -0.0526127206,
                                0.00725656524,
                                -0.000300744419,
                                -0.000112757596,
                                2.29127648e-05,
                                -1.38704695e-06};
  POLYNOMIAL(float, sum, abs(x), coefficients);
  return exp2(sum);
#else
  return 0.5 * positive_erfcx(abs(x) * SQRT_HALF) * exp_square(x, -0.5LF);
#endif
}

Float normal_cdf(Float x) {
  const Float tail = normal_tail(x);
  return x < 0 ? tail : 1 - tail;
}

Float erf(Float x) {
#if BY_PRECISION(1, 0)
  const float coefficients[] = {1.12837917,    -0.376126267,   0.112835947,  -0.026854212,
                                5.18908742e-3, -8.01686429e-4, 7.87587506e-5};
#else
  const double coefficients[] = {1.1283791670955126LF,     -0.3761263890318354LF,   0.11283791670945006LF,
                                 -0.02686617064323777LF,   5.2239776071164227e-3LF, -8.5483259753896921e-4LF,
                                 1.2055294904839708e-4LF,  -1.492473690741966e-5LF, 1.6447424703317362e-6LF,
                                 -1.6208483801871706e-7LF, 1.3720064546777686e-8LF, -7.7958988270021422e-10LF};
#endif
  POLYNOMIAL(Float, sum, x * x, coefficients);
  return abs(x) < 1 ? x * sum : copysign(1 - 2 * normal_tail(x * Float(2 * SQRT_HALF)), x);
}
