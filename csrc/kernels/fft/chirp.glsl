// exp(i pi n^2 / count) for |n| < count, with negative n at the end of the vector and zeros between.
// A thread owns one element.
#include "fft/roots.glsl"

struct Arguments {
  Output chirp;
  uint count, padded;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  if (index >= args.padded) return;
  const uint64_t n = min(index, args.padded - index);
  const uint order = 2 * args.count;
  const Pair z = n < args.count ? conj(root(circle(order), uint(n * n % order))) : Pair(0);
  store(args.chirp, index, to_complex(z));
}
