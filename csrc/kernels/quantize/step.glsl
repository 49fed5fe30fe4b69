// One step of an optimizer whose STATES running averages are float32, or with QUANTIZED are 8-bit codes that it decodes
// and encodes again. LANES threads share a block of BLOCK_SIZE. See `BlockwiseStep` in step.h for the numbers.
#define ADAM 0
#define MOMENTUM 1
#define LION 2
#define RMSPROP 3

#define LEVELS 256
#define TABLES STATES
#include "quantize/nearest.glsl"

struct Average {
  State values;
  Table absmax, table;
  float retention, weight;
};

struct Arguments {
  Parameter parameter;
  Gradient gradient;
  Table directions;  // If ONLY_DIRECTIONS.
  uint64_t count;
  Average states[STATES];
  float gradient_scale, penalty, decay, rate, eps, mixture;
};
KERNEL_ARGUMENTS(Arguments);

const uint ELEMENTS = BLOCK_SIZE / LANES;

// Moves the averages on, and returns the direction of the step.
float update(inout float averages[STATES], float gradient) {
  const float before = averages[0];
  UNROLL for (uint s = 0; s < STATES; ++s) {
    const bool squares = RULE == RMSPROP || s == 1;
    const float term = args.states[s].weight * gradient;
    averages[s] = args.states[s].retention * averages[s] + (squares ? term * gradient : term);
  }
#if RULE == ADAM
  return (averages[0] + (STATES == 3 ? args.mixture * averages[STATES - 1] : 0)) / (sqrt(averages[1]) + args.eps);
#elif RULE == MOMENTUM
  return averages[0];
#elif RULE == LION
  return sgn(args.mixture * before + (1 - args.mixture) * gradient);
#else
  return gradient / (sqrt(averages[0]) + args.eps);
#endif
}

void main() {
  const uint lane = thread_id() % LANES, block = group_id().x * (THREADS / LANES) + thread_id() / LANES;
  const uint64_t first = uint64_t(block) * BLOCK_SIZE;
  const uint size = first < args.count ? uint(min(args.count - first, uint64_t(BLOCK_SIZE))) : 0;

  float averages[ELEMENTS][STATES], absmax[STATES];
#if QUANTIZED
  UNROLL for (uint s = 0; s < STATES; ++s) {
    load_boundaries(s, args.states[s].table);
    absmax[s] = load(args.states[s].absmax, size > 0 ? block : 0);
  }
  barrier();
#endif

  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    // A thread past the end reads the last element, and drops what it computes.
    const bool inside = j * LANES + lane < size;
    const uint64_t i = min(first + j * LANES + lane, args.count - 1);
    UNROLL for (uint s = 0; s < STATES; ++s) {
#if QUANTIZED
      averages[j][s] = load(args.states[s].table, load(args.states[s].values, i)) * absmax[s];
#else
      averages[j][s] = load(args.states[s].values, i);
#endif
    }
    const float parameter = load(args.parameter, i);
    float gradient = load(args.gradient, i) * args.gradient_scale;
    if (args.penalty != 0) gradient += args.penalty * parameter;
    const float direction = update(averages[j], gradient);
#if ONLY_DIRECTIONS
    if (inside) store(args.directions, i, direction);
#else
    if (inside) store(args.parameter, i, parameter * args.decay - args.rate * direction);
#endif
  }

  UNROLL for (uint s = 0; s < STATES; ++s) {
#if QUANTIZED
    float peak = 0;
    UNROLL for (uint j = 0; j < ELEMENTS; ++j)
      peak = maximum(peak, j * LANES + lane < size ? abs(averages[j][s]) : 0);
    peak = largest(peak, LANES);
    if (size > 0 && lane == 0) store(args.states[s].absmax, block, peak);
    const float factor = factor_of(peak);
#define ENCODE(x) int(byte_code(s, x, peak, factor))
#else
#define ENCODE(x) x
#endif
    UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
      if (j * LANES + lane < size) store(args.states[s].values, first + j * LANES + lane, ENCODE(averages[j][s]));
    }
  }
}
