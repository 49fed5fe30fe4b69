// LLM.int8()'s rounding of each row to 127ths of its largest magnitude, as a row-wise operator.
// With a threshold in `eps`, magnitudes from there on are outliers: they count for no row's largest, and their whole
// columns are left out. `weight` then holds the largest magnitude in each column, unless there is only one row.
//   CODES    gives the codes, with zero for what is left out, and each row's largest magnitude in `mean`.
//   ROUNDED  gives what the codes stand for, and what is left out as it is.
#define State float

// A layer first casts its input to float16. This keeps as many bits, without the narrow range.
T seen(T x) {
#if defined(ROUNDED) && XType == FLOAT32
  const uint bits = floatBitsToUint(x);
  return isnan(x) ? x : uintBitsToFloat((bits + 0xfffu + (bits >> 13 & 1u)) & ~0x1fffu);
#else
  return x;
#endif
}

bool is_outlier(T x) { return scalar(Common, args.eps) > 0 && abs(seen(x)) >= scalar(Common, args.eps); }

State identity(Offset row) { return 0; }

State combine(State s, State t) { return maximum(s, t); }

void accumulate(inout State s, Values v) { s = combine(s, is_outlier(v.x) ? 0 : abs(seen(v.x))); }

State prepare(State absmax, Offset row, bool writes) {
#ifdef CODES
  if (writes) store(args.mean, row, absmax);
#endif
  return absmax;
}

T map(State absmax, Values v) {
  // In this order, as on the CPU, so that ties go the same way.
  precise const T scaled = seen(v.x) * (reciprocal(absmax) * 127);
  const T code = isfinite(scaled) ? roundEven(scaled) : 0;
  const bool left_out = is_outlier(v.x) || (HAS_WEIGHT != 0 && is_outlier(v.weight));
#ifdef CODES
  return left_out ? 0 : code;
#else
  return left_out ? v.x : code * (absmax / 127);
#endif
}
