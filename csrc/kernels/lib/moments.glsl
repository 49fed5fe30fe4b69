// The mean and the sum of squared deviations, in one pass and without cancellation (Welford, 1962; Chan, Golub and
// LeVeque, 1979). It works on a `State` with the members `count`, `mean` and `squares`, of which the mean is a T.
#ifndef MOMENTS_GLSL
#define MOMENTS_GLSL

#if CommonKind == KIND_COMPLEX
#define times scaled
#define real_product(a, b) (a.re * b.re + a.im * b.im)
#else
#define times(x, factor) ((x) * (factor))
#define real_product(a, b) (a * b)
#endif

void add_sample(inout State s, T x) {
  const T deviation = sub(x, s.mean);
  s.count += 1;
  s.mean = add(s.mean, times(deviation, 1 / s.count));
  s.squares += real_product(deviation, sub(x, s.mean));
#ifdef MAGNIFIED_MOMENTS
  s.magnified += magnified_product(deviation, sub(x, s.mean));
#endif
}

State pool(State s, State t) {
  if (s.count == 0) return t;
  const T gap = sub(t.mean, s.mean);
  const T shift = times(gap, t.count / (s.count + t.count));
  s.mean = add(s.mean, shift);
  s.squares += t.squares + real_product(shift, gap) * s.count;
#ifdef MAGNIFIED_MOMENTS
  s.magnified += t.magnified + (t.count > 0 ? magnified_product(shift, gap) * s.count : 0);
#endif
  s.count += t.count;
  return s;
}

#endif
