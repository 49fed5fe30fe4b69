// Distributions that draw again until they accept. A thread owns one element, and a Philox sequence of its own.
// Every loop is written to end on a NaN, and only at its head: lavapipe 22.3 goes on computing a thread's values after
// it has left from the middle.
#define CommonType NumberType
#include "lib/special/gamma.glsl"

// Below this mean, counting events is quicker than rejection, whose bounds do not hold there.
#define FEW_EVENTS 10

Philox sequence;
uint64_t next_block;  // The element's place, and above bit 44 how many blocks it has drawn.
uvec4 words;
uint words_left;

void start_drawing(Philox source, uint64_t element) {
  sequence = source;
  next_block = element;
  words_left = 0;
}

T next_uniform() {
  if (words_left == 0) {
    words = random_bits(sequence, next_block);
    next_block += 1ul << 44;
    words_left = 4;
  }
  const T number = unit_interval(FOR_T(words.x, packUint2x32(words.xy)));
  words = FOR_T(words.yzwx, words.zwxy);
  words_left -= NumberSize / 4;
  return number;
}

T next_normal() {
  const T radius = sqrt(-2 * log(next_uniform()));
  T sine, cosine;
  sincospi(2 * next_uniform(), sine, cosine);
  return radius * cosine;
}

// Marsaglia and Tsang (2000), for a shape of at least one.
T large_gamma(T shape) {
  const T d = shape - T(1 / 3.0LF);
  const T c = rsqrt(9 * d);
  T t = 0;
  for (bool accepted = false; !accepted;) {
    const T x = next_normal();
    const T u = next_uniform();
    t = c * x;
    // The second test is theirs, with (1 + t)^3 multiplied out so that a large shape loses no digits.
    accepted = !(t <= -1) &&
               (u < 1 - 0.0331 * x * x * x * x || !(log(u) >= x * x / 2 + d * (3 * (log1p(t) - t) - t * t * (3 + t))));
  }
  return d * (1 + t) * (1 + t) * (1 + t);
}

// A gamma variate is the result times e^exponent, which for a small shape may be far too small to hold.
T split_gamma(T shape, out T exponent) {
  exponent = shape >= 1 ? 0 : shape > 0 ? log(next_uniform()) / shape : shape == 0 ? -INFINITY : NAN;
  return large_gamma(shape >= 1 ? shape : abs(shape) + 1);
}

T draw_gamma(T shape) {
  T exponent;
  const T factor = split_gamma(shape, exponent);
  return factor * accurate_exp(exponent);
}

T draw_log_gamma(T shape) {
  T exponent;
  const T factor = split_gamma(shape, exponent);
  return log(factor) + exponent;
}

// The logarithm of the probability of k events, without the cancellation that a large mean would bring.
T log_poisson(T k, T mean) {
  if (k < ASYMPTOTIC) return k * log(mean) - mean - positive_lgamma(k + 1);
  return -k * log_deficit(k, mean) - stirling_rest(k) - log(T(2 * PI) * k) / 2;
}

// Hörmann's transformed rejection (1993) bends a uniform number into a hat around the mean.
struct Hat {
  T a, b, shift;
  T squeeze;  // Below this height, the middle of the hat needs no test.
  T area;
};

// Returns whether the count is sure. Otherwise `log_height` must be held against its probability.
bool propose(Hat hat, T mean, out T count, out T log_height) {
  const T u = next_uniform() - 0.5;
  const T v = next_uniform();
  const T edge = 0.5 - abs(u);
  count = floor(mean) + floor((2 * hat.a / edge + hat.b) * u + fract(mean) + hat.shift);
  log_height = log(v * hat.area / (hat.a / (edge * edge) + hat.b));
  return edge >= 0.07 && v <= hat.squeeze;
}

T draw_poisson(T mean) {
  if (!(mean > 0) || isinf(mean)) return mean;
  T count = 0, log_height;
  if (mean < FEW_EVENTS) {
    const T least = accurate_exp(-mean);
    for (T product = next_uniform(); product > least; product *= next_uniform()) ++count;
    return count;
  }
  const T b = 0.931 + 2.53 * sqrt(mean);
  const Hat hat = Hat(0.02483 * b - 0.059, b, 0.43, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4));
  for (bool accepted = false; !accepted;) {
    accepted = propose(hat, mean, count, log_height) ||
               (count >= 0 && count < INFINITY && !(log_height > log_poisson(count, mean)));
  }
  return count;
}

// For a probability of at most one half.
T rarer_outcomes(T trials, T p) {
  const T mean = trials * p;
  T count = 0, log_height;
  if (mean < FEW_EVENTS) {
    // The waits between successes are geometric.
    const T scale = 1 / log1p(-p);
    for (T used = ceil(log(next_uniform()) * scale); used <= trials; used += ceil(log(next_uniform()) * scale)) ++count;
    return count;
  }
  const T deviation = sqrt(mean * (1 - p));
  const T b = 1.15 + 2.53 * deviation;
  const Hat hat = Hat(0.0248 * b + 0.01 * p - 0.0873, b, 0.5, 0.92 - 4.2 / b, (2.83 + 5.1 / b) * deviation);
  // Successes and failures are two Poisson counts with a given total.
  const T mode = floor(mean + p);
  const T log_peak = log_poisson(mode, mean) + log_poisson(trials - mode, trials - mean);
  for (bool accepted = false; !accepted;) {
    accepted = propose(hat, mean, count, log_height);
    if (!accepted && !(count < 0 || count > trials)) {
      accepted = !(log_height > log_poisson(count, mean) + log_poisson(trials - count, trials - mean) - log_peak);
    }
  }
  return clamp(count, T(0), trials);
}

T draw_binomial(T trials, T p) {
  if (trials <= 0 || p <= 0) return 0;
  if (isnan(p)) return p;
  if (p >= 1 || !isfinite(trials)) return trials;
  const T rarer = rarer_outcomes(trials, min(p, 1 - p));
  return p <= 0.5 ? rarer : trials - rarer;
}
