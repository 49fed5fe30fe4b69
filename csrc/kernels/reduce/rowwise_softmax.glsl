// Softmax as a row-wise operator, in one of the modes SOFTMAX, SAFE_SOFTMAX and LOG_SOFTMAX.

// The sum of exp(x - peak), where the peak is the largest element so far.
struct State {
  T peak, sum;
};

#if SUBGROUP_SIZE
State shuffle_xor(State s, uint mask) { return State(shuffle_xor(s.peak, mask), shuffle_xor(s.sum, mask)); }
#endif

// The lowest finite number, so that masked elements never meet as -inf minus -inf.
#if CommonType == FLOAT64
const T FLOOR = -1.7976931348623157e308LF;
#else
const T FLOOR = -3.4028234663852886e38;
#endif

State identity(Offset row) { return State(FLOOR, 0); }

State combine(State s, State t) {
  const T ratio = exp(-abs(t.peak - s.peak));
  return t.peak > s.peak ? State(t.peak, s.sum * ratio + t.sum) : State(s.peak, t.sum * ratio + s.sum);
}

void accumulate(inout State s, Values v) { s = combine(s, State(v.x, 1)); }

// Leaves in `sum` what `map` needs of it. An infinite peak makes the whole row NaN.
State prepare(State s, Offset row, bool writes) {
  const T sum = isinf(s.peak) ? T(NAN) : s.sum;
#if defined(LOG_SOFTMAX)
  return State(s.peak, log(sum));
#elif defined(SAFE_SOFTMAX)
  return State(s.peak, sum == 0 ? 0 : 1 / sum);
#else
  return State(s.peak, 1 / sum);
#endif
}

T map(State s, Values v) {
  // The peak goes first: added to the logarithm it would swallow the small differences.
  precise const T difference = v.x - s.peak;
#if defined(LOG_SOFTMAX)
  return difference - s.sum;
#else
  return exp(difference) * s.sum;
#endif
}
