// What scan.glsl carries along a row. A `State` leaves a kernel as a value and, if it has one, a 64-bit index:
//   element(x, column)    the state of one element of the row
//   restored(x, index)    the state that an earlier pass left
//   kept_value(s), kept_index(s)   what a pass leaves of it
//   result(s)             what the operator gives for it
#if MULTIPLIES

#include "lib/running_product.glsl"
#define State Product
#define combine multiply

State identity() { return factor(convert(Common, 1)); }
State element(T x, Offset column) { return factor(x); }
State restored(T x, int64_t index) { return State(x, int(index), int(index >> 32)); }
T kept_value(State s) { return s.fraction; }
int64_t kept_index(State s) { return packInt2x32(ivec2(s.exponent, s.lowest)); }

// The CPU multiplies half types in float32, and all others in float64.
T result(State s) { return value_of(s, CommonSize == 2 ? FLOAT_UNDERFLOW : DOUBLE_UNDERFLOW); }

#if SUBGROUP_SIZE
State shuffle_xor(State s, uint mask) {
  return State(shuffle_xor(s.fraction, mask), shuffle_xor(s.exponent, mask), shuffle_xor(s.lowest, mask));
}
#endif

#else

struct State {
  T value;
  Offset index;
};

State identity() { return State(convert(Common, IDENTITY), 0); }

State combine(State earlier, State later) {
  const T a = earlier.value;
  const T b = later.value;
#if CHOOSES
  return (COMBINE) ? earlier : later;
#else
  return State(COMBINE, 0);
#endif
}

State element(T x, Offset column) { return State(x, column); }
State restored(T x, int64_t index) { return State(x, Offset(index)); }
T kept_value(State s) { return s.value; }
int64_t kept_index(State s) { return int64_t(s.index); }
T result(State s) { return s.value; }

#if SUBGROUP_SIZE
State shuffle_xor(State s, uint mask) {
  return State(shuffle_xor(s.value, mask), CHOOSES != 0 ? shuffle_xor(s.index, mask) : 0);
}
#endif

#endif

// Whether a state is more than its value.
const bool INDEXED = CHOOSES != 0 || MULTIPLIES != 0;
