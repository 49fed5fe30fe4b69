// Layer norm as a row-wise operator. In the mode RMS the mean stays zero.

struct State {
  T count, mean, squares;  // `prepare` turns the squares into the reciprocal standard deviation.
};

#if SUBGROUP_SIZE
State shuffle_xor(State s, uint mask) {
  return State(shuffle_xor(s.count, mask), shuffle_xor(s.mean, mask), shuffle_xor(s.squares, mask));
}
#endif

#include "lib/moments.glsl"

State identity(Offset row) { return State(0, 0, 0); }

#if defined(RMS)
void accumulate(inout State s, Values v) { s.squares += v.x * v.x; }
State combine(State s, State t) { return State(0, 0, s.squares + t.squares); }
#else
void accumulate(inout State s, Values v) { add_sample(s, v.x); }
State combine(State s, State t) { return pool(s, t); }
#endif

State prepare(State s, Offset row, bool writes) {
  const T rstd = inversesqrt(s.squares / T(args.columns) + scalar(Common, args.eps));
  if (writes) {
    if (args.mean.address != 0) store(args.mean, row, s.mean);
    store(args.rstd, row, rstd);
  }
  return State(0, s.mean, rstd);
}

T map(State s, Values v) { return (v.x - s.mean) * s.squares * v.weight + v.bias; }
