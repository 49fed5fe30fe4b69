// The gradient of layer norm's input as a row-wise operator: x is the input, and y the upstream gradient.
// In the mode RMS there is no mean.

#if defined(RMS)
const bool CENTERED = false;
#else
const bool CENTERED = true;
#endif

// The sums are of the weighted gradient, of its product with the normalized input, and of that input.
struct State {
  T sum, dot, drift, mean, rstd;
};

#if SUBGROUP_SIZE
State shuffle_xor(State s, uint mask) {
  return State(shuffle_xor(s.sum, mask), shuffle_xor(s.dot, mask), CENTERED ? shuffle_xor(s.drift, mask) : 0, 0, 0);
}
#endif

// Never fused into a sum, so that a gradient that is the same throughout a row cancels against its mean.
T weighted(Values v) {
  precise const T product = v.y * v.weight;
  return product;
}

T normalized(State s, Values v) { return (v.x - s.mean) * s.rstd; }

State identity(Offset row) { return State(0, 0, 0, CENTERED ? load(args.mean, row) : 0, load(args.rstd, row)); }

void accumulate(inout State s, Values v) {
  if (CENTERED) {
    s.sum += weighted(v);
    s.drift += normalized(s, v);
  }
  s.dot += weighted(v) * normalized(s, v);
}

State combine(State s, State t) { return State(s.sum + t.sum, s.dot + t.dot, s.drift + t.drift, s.mean, s.rstd); }

// The normalized inputs would average zero, but for the rounding of the saved mean, which the gradient magnifies by
// rstd squared. So their drift is taken out, up to what rounding can explain.
State prepare(State s, Offset row, bool writes) {
  const T sum = s.sum / T(args.columns), dot = s.dot / T(args.columns);
  if (!CENTERED) return State(sum, dot, 0, s.mean, s.rstd);
  const T rounding = abs(s.mean * s.rstd) * (CommonSize == 8 ? 1e-15 : 5e-7);
  const T drift = clamp(s.drift / T(args.columns), -rounding, rounding);
  const T centered_dot = dot - drift * sum;
  return State(sum - drift * centered_dot, centered_dot, 0, s.mean, s.rstd);
}

T map(State s, Values v) { return (weighted(v) - s.sum - normalized(s, v) * s.dot) * s.rstd; }

void add_to_column(State s, Values v, inout T weight_sum, inout T bias_sum) {
  weight_sum += v.y * normalized(s, v);
  bias_sum += v.y;
}
