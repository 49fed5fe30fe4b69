// What a row-wise operator's own code stands on. That code then defines `State`, its `shuffle_xor`, and:
//   State identity(Offset row)
//   void accumulate(inout State s, Values v)
//   State combine(State s, State t)
//   State prepare(State s, Offset row, bool writes)  once the whole row is in `s`; `writes` is true in one thread
//   T map(State s, Values v)
//   void add_to_column(State s, Values v, inout T weight_sum, inout T bias_sum)  only to sum the columns
#include "lib/group.glsl"
#include "lib/math.glsl"
#include "lib/offset.glsl"

#define T CommonValue

struct Arguments {
  X x;
  Y y;
  Out result;
  Weight weight;
  Bias bias;
  Common mean, rstd;
  Common partials[2];  // What the workers leave: their sums for the weight and the bias, or in the first their states.
  ScalarBits eps;
  uint lanes, workers;
  Offset rows, columns;
  Divisor inner;
};
KERNEL_ARGUMENTS(Arguments);

// What belongs to one element. A weight that is missing is one, and a bias zero.
struct Values {
  T x, y, weight, bias;
};
