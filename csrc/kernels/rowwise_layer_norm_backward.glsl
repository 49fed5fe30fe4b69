// The gradient of layer norm's input as a row-wise operator: x is the input, and y the upstream gradient.
// In the mode RMS there is no mean.

// The sums are of the weighted gradient, and of its product with the normalized input. `prepare` averages them.
struct State {
  T sum, dot, mean, rstd;
};

#if SUBGROUP_SIZE
State shuffle_xor(State s, uint mask) { return State(shuffle_xor(s.sum, mask), shuffle_xor(s.dot, mask), 0, 0); }
#endif

#if defined(RMS)
const bool CENTERED = false;
#else
const bool CENTERED = true;
#endif

// Never fused into a sum, so that a gradient that is the same throughout a row cancels against its mean.
T weighted(Values v) {
  precise const T product = v.y * v.weight;
  return product;
}

T normalized(State s, Values v) { return (v.x - s.mean) * s.rstd; }

State identity(Offset row) { return State(0, 0, CENTERED ? load(args.mean, row) : 0, load(args.rstd, row)); }

void accumulate(inout State s, Values v) {
  if (CENTERED) s.sum += weighted(v);
  s.dot += weighted(v) * normalized(s, v);
}

State combine(State s, State t) { return State(s.sum + t.sum, s.dot + t.dot, s.mean, s.rstd); }

State prepare(State s, Offset row, bool writes) {
  return State(s.sum / T(args.columns), s.dot / T(args.columns), s.mean, s.rstd);
}

T map(State s, Values v) { return (weighted(v) - s.sum - normalized(s, v) * s.dot) * s.rstd; }

void add_to_column(State s, Values v, inout T weight_sum, inout T bias_sum) {
  weight_sum += v.y * normalized(s, v);
  bias_sum += v.y;
}
