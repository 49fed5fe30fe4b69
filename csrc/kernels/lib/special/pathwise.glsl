// How gamma and beta variates move with their shape at a fixed quantile, for a floating-point T.
// The regions, expansions and fitted coefficients are those of Jankowiak and Obermeyer (2018), as on the CPU.
#include "lib/special/gamma.glsl"

// m - log(1 + m), without the cancellation.
T deficit(T m) {
  const T s = m / (2 + m);
  return abs(m) > 0.5 ? m - log1p(m) : s * (m - 2 * s * s * odd_series(s * s, FOR_T(8, 17)));
}

T stirling_factor(T x) { return 1 + (1 + 1 / (24 * x)) / (12 * x); }

#define Row FOR_T(vec4, dvec4)

// clang-format off
// Numerators, then denominators.
const Row kGammaFit[] = {
    Row(0.16009398LF, -0.094634809LF, 0.025146376LF, -0.0030648343LF),
    Row(0.53487893LF, 0.1298071LF, 0.065735949LF, -0.0015649758LF),
    Row(0.040121004LF, -0.0065914022LF, -0.0026286047LF, -0.0013441777LF),
    Row(1, 0.32668115LF, 0.10406089LF, 0.0014179084LF),
    Row(0.16639465LF, 0.020070113LF, -0.0035938915LF, -0.00058392623LF),
    Row(0.017050642LF, -0.0021309326LF, 0.00085092367LF, -1.5247877e-07LF)};
const Row kBetaFit[] = {
    Row(1.003668233LF, -0.01061107488LF, -0.0657888334LF, 0.01201642863LF),
    Row(0.6336835991LF, -0.3557432599LF, 0.05486251648LF, -0.001465281033LF),
    Row(-0.03276231906LF, 0.004474107445LF, 0.002429354597LF, -0.0001557569013LF),
    Row(0.221950385LF, -0.3187676331LF, 0.01799915743LF, 0.01074823814LF),
    Row(-0.2951249643LF, 0.06219954479LF, 0.01535556598LF, 0.001550077057LF),
    Row(0.02155310298LF, 0.004170831599LF, 0.001292462449LF, 6.976601077e-05LF),
    Row(-0.05980841433LF, 0.008441916499LF, 0.01085618172LF, 0.002319392565LF),
    Row(0.02911413504LF, 0.01400243777LF, -0.002721828457LF, 0.000751041181LF),
    Row(0.005900514878LF, -0.001936558688LF, -9.495446725e-06LF, 5.385558597e-05LF),
    Row(1, -0.02924021934LF, -0.04438342661LF, 0.007285809825LF),
    Row(0.6357567472LF, -0.3473456711LF, 0.05454656494LF, -0.002407477521LF),
    Row(-0.03301322327LF, 0.004845219414LF, 0.00231480583LF, -0.0002307248149LF),
    Row(0.5925320577LF, -0.1757678135LF, 0.01505928619LF, 0.000564515273LF),
    Row(0.1014815858LF, -0.06589186703LF, 0.01272886114LF, -0.0007316646956LF),
    Row(-0.007258481865LF, 0.001096195486LF, 0.0003934994223LF, -4.12701925e-05LF),
    Row(0.06469649321LF, -0.0236701437LF, 0.002902096474LF, -5.896963079e-05LF),
    Row(0.001925008108LF, -0.002869809258LF, 0.0008000589141LF, -6.063713228e-05LF),
    Row(-0.0003477407336LF, 6.959756487e-05LF, 1.097287507e-05LF, -1.650964693e-06LF)};
// clang-format on

T cubic(Row c, T x) { return c.x + x * (c.y + x * (c.z + x * c.w)); }
#define QUADRATIC(table, first, x) (table[first] + (x) * (table[first + 1] + (x) * table[first + 2]))

T zero_for_nan(T x) { return isnan(x) ? 0 : x; }

T gamma_slope(T alpha, T x) {
  if (x < 0.8) {
    // The Taylor series of the distribution function.
    const T offset = digamma(alpha) - log(x);
    T term = 1, sum = 0;
    UNROLL for (int i = 0; i <= 5; ++i) {
      sum += term / (alpha + i) * (offset + 1 / (alpha + i));
      term *= -x / (i + 1);
    }
    return zero_for_nan(x * accurate_exp(x) * sum);
  }

  const T ratio = div(x, alpha);
  if (alpha > 8) {
    // Rice's saddle point expansion, and near the mean, where that is singular, its Taylor series.
    const T w = 1 / alpha;
    if (0.9 * alpha <= x && x <= 1.1 * alpha) {
      return (288 + w * (24 + w)) * (1440 + 107 * w + ratio * (3600 + 318 * w - ratio * (720 + 65 * w))) / 1244160;
    }
    const T m = div(x - alpha, alpha);
    const T log_ratio = ratio < 0.5 ? log(ratio) : log1p(m);
    const T depth = ratio < 0.5 ? m - log_ratio : deficit(m);
    const T bend = log_ratio * (1 / m - sgn(m) * rsqrt(8 * depth) / depth / alpha);
    return stirling_factor(alpha) * ratio * (bend + (2 + m) / (2 * alpha * m * m));
  }

  const T u = log(ratio), v = log(alpha);
  return accurate_exp(cubic(QUADRATIC(kGammaFit, 0, u), v) / cubic(QUADRATIC(kGammaFit, 3, u), v));
}

// The rest are slopes in alpha of a variate of Beta(alpha, beta), divided by 1 - x.

T beta_slope_near_zero(T x, T alpha, T beta) {
  const T offset = digamma(alpha) - digamma(alpha + beta) - log(x);
  T term = 1, sum = 0;
  for (int i = 0; i <= 10; ++i) {
    sum += term / (alpha + i) * (offset + 1 / (alpha + i));
    term *= (i + 1 - beta) * x / (i + 1);
  }
  return zero_for_nan(x * pow(1 - x, -beta) * sum);
}

T beta_slope_near_one(T x, T alpha, T beta) {
  const T offset = digamma(alpha + beta) - digamma(alpha);
  T term = 1, slope = 0, sum = 0;  // The slope is the term's, in alpha.
  for (int i = 0; i <= 8; ++i) {
    sum += (slope + offset * term) / (beta + i);
    slope = (slope * (alpha - i - 1) + term) * (x - 1) / (i + 1);
    term *= (alpha - i - 1) * (x - 1) / (i + 1);
  }
  return zero_for_nan(pow(x, 1 - alpha) * sum);
}

// Rice's saddle point expansion, and near the mean, where that is singular, its Taylor series.
T beta_slope_of_large_shapes(T x, T alpha, T beta, T total) {
  // Terms that nearly cancel all come from this one difference, so that its rounding cancels too.
  precise T excess = total * x - alpha;
  const T harmonic = alpha / total * beta;
  if (excess * excess <= 0.01 * harmonic * total / (total + 1)) {
    const T odds = beta / alpha;
    const T series = odds * (47 * x * odds + 43 + 20 * (16 + 27 * beta) * x) + 3 * (59 + 180 * beta - 90 * x) +
                     (453 + 1620 * beta * (1 - x) - 455 * x + 8 * (1 - x) * (135 * beta - 11) / odds) / odds;
    return (1 + 12 * alpha) / total * (1 + 12 * beta) / total * series / (12960 * (1 - x) * alpha * (1 + 12 * total));
  }
  const T depth = alpha * deficit(excess / alpha) + beta * deficit(-excess / beta);
  const T bend = log1p(excess / alpha) * (1 / excess - sgn(excess) * rsqrt(8 * harmonic * depth) / depth);
  const T spread = ((2 * alpha + beta) * (1 - x) + x * beta / alpha * beta) / total / (2 * excess * excess);
  return stirling_factor(alpha) * stirling_factor(beta) / stirling_factor(total) * x * (bend + spread);
}

#define BETA_FIT(first) \
  (QUADRATIC(kBetaFit, first, a) + u * (QUADRATIC(kBetaFit, first + 3, a) + u * QUADRATIC(kBetaFit, first + 6, a)))

T dirichlet_slope(T x, T alpha, T total) {
  const T beta = total - alpha;
  const T from_ends = total * x * (1 - x);
  if (x <= 0.5 && from_ends < 2.5) return beta_slope_near_zero(x, alpha, beta);
  if (x >= 0.5 && from_ends < 0.75) return beta_slope_near_one(x, alpha, beta);
  if (alpha > 6 && beta > 6) return beta_slope_of_large_shapes(x, alpha, beta, total);
  const T u = log(x), a = log(alpha) - u, b = log(total) - a;
  return cubic(BETA_FIT(0), b) / cubic(BETA_FIT(9), b) * x * (digamma(total) - digamma(alpha)) / beta;
}
