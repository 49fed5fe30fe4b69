// The gradient of SOFTMAX or LOG_SOFTMAX as a row-wise operator: x is the upstream gradient, and y the output.
#define State T

State identity(Offset row) { return 0; }
State combine(State s, State t) { return s + t; }
State prepare(State s, Offset row, bool writes) { return s; }

#if defined(LOG_SOFTMAX)
void accumulate(inout State s, Values v) { s += v.x; }
T map(State s, Values v) { return v.x - exp(v.y) * s; }
#else
void accumulate(inout State s, Values v) { s += v.x * v.y; }
T map(State s, Values v) { return (v.x - s) * v.y; }
#endif
