// A step of Adagrad. Lists 2 and 3 are the step counts and the sums of squared gradients.
#define T NumberValue

struct Options {
  T learning_rate_decay;
  T eps;
};
#include "lib/optimizer.glsl"

void update(Chunk chunk) {
  T parameters[ELEMENTS], steps[ELEMENTS];
  GradientValue gradients[ELEMENTS];
  SumValue sums[ELEMENTS];
  LOAD_CHUNK(Parameter, chunk, 0, parameters);
  LOAD_CHUNK(Gradient, chunk, 1, gradients);
  LOAD_CHUNK(Sum, chunk, 3, sums);

  const T count = T(load(Count(chunk.addresses[2]), 0));
  const T rate = learning_rate() / (1 + (count - 1) * args.options.learning_rate_decay);
  directions(chunk, gradients, parameters, args.weight_decay, steps);
  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    const T sum = T(sums[j]) + steps[j] * steps[j];
    sums[j] = SumValue(sum);
    parameters[j] -= rate * steps[j] / (sqrt(sum) + args.options.eps);
  }

  STORE_CHUNK(Parameter, chunk, 0, parameters);
  STORE_CHUNK(Sum, chunk, 3, sums);
}

void main() {
  if (overflowed()) return;
  FOR_EACH_CHUNK(update, args.table);
}
