// Fills a dense tensor with EXPRESSION of a random `draw`, of the kind DRAW. A thread owns WIDTH adjacent elements.
// Element i takes the i-th 32 or 64 bits of the Philox sequence, as many as a Number has.
#include "lib/bounds.glsl"
#include "lib/math.glsl"
#include "lib/philox.glsl"

#define UNIFORM 0
#define NORMAL 1
#define BITS 2
#define MANY 3

#define T NumberValue
#define DECLARE_SCALAR(name) T name;
struct Arguments {
  Philox source;
  Bounds bounds;
  Output output_;
  Input input_;
  Input other;
  Mask mask;
  uint64_t count;
  uint aligned;
  FOR_EACH_SCALAR(DECLARE_SCALAR)
};
KERNEL_ARGUMENTS(Arguments);

#if DRAW == MANY

#include "elementwise/random_rejection.glsl"

void draw_numbers(uint64_t first, out T draws[WIDTH]) { start_drawing(resolve(args.source), first); }

#else

void draw_numbers(uint64_t first, out T draws[WIDTH]) {
  const uint per_block = 16 / NumberSize;
  const Philox source = resolve(args.source);
  UNROLL for (uint i = 0; i < WIDTH; i += per_block) {
    const uvec4 words = random_bits(source, (first + i) / per_block);
    UNROLL for (uint j = 0; j < per_block; ++j) {
#if NumberSize == 4
      const uint bits = words[j];
#else
      const uint64_t bits = packUint2x32(uvec2(words[2 * j], words[2 * j + 1]));
#endif
#if DRAW == BITS
      draws[i + j] = bits;
#else
      draws[i + j] = unit_interval(bits);
#endif
    }
  }
#if DRAW == NORMAL
  // Box and Muller's transform.
  UNROLL for (uint j = 0; j < WIDTH; j += 2) {
    const T radius = sqrt(-2 * log(draws[j]));
    const T angle = (2 * draws[j + 1] - 1) * T(PI);
    draws[j] = radius * cos(angle);
    draws[j + 1] = radius * sin(angle);
  }
#endif
}

#endif

// The value that the output would hold for `x`.
#define stored(x) narrow(Output, x)

#define READ_SCALAR(name) const T name = args.name;
OutputValue apply(T draw, InputValue x, InputValue y, out int mask) {
  FOR_EACH_SCALAR(READ_SCALAR)
  if (!(REQUIREMENT)) report_failure(args.bounds);
  const bool kept = MASK_EXPRESSION;
  mask = int(kept);
  return convert(Output, (EXPRESSION));
}

void main() {
  const uint64_t first = (uint64_t(group_id().x) * THREADS + thread_id()) * WIDTH;
  if (first >= args.count) return;
  const bool vectorized = args.aligned != 0 && first + WIDTH <= args.count;

  InputValue xs[WIDTH];
#if HAS_INPUT
  if (vectorized) {
    load(args.input_, first, xs);
  } else {
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      xs[j] = load(args.input_, min(first + j, args.count - 1));
  }
#endif

  InputValue ys[WIDTH];
#if HAS_OTHER
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    ys[j] = load(args.other, min(first + j, args.count - 1));
#endif

  T draws[WIDTH];
  draw_numbers(first, draws);
  OutputValue results[WIDTH];
  int masks[WIDTH];
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    results[j] = apply(draws[j], xs[j], ys[j], masks[j]);

  if (vectorized) {
    store(args.output_, first, results);
    if (HAS_MASK != 0) store(args.mask, first, masks);
    return;
  }
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    if (first + j < args.count) {
      store(args.output_, first + j, results[j]);
      if (HAS_MASK != 0) store(args.mask, first + j, masks[j]);
    }
  }
}
