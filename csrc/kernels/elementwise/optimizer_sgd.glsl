// A step of stochastic gradient descent. List 2, if there is one, is the momentum.
#define T NumberValue

struct Options {
  T momentum;
  T undamped;  // 1 - dampening.
  T nesterov;
};
#include "lib/optimizer.glsl"

bool first_step() { return args.option != 0; }

void update(Chunk chunk) {
  T parameters[ELEMENTS], steps[ELEMENTS];
  GradientValue gradients[ELEMENTS];
  LOAD_CHUNK(Parameter, chunk, 0, parameters);
  LOAD_CHUNK(Gradient, chunk, 1, gradients);
#if LISTS > 2
  MomentumValue momenta[ELEMENTS];
  LOAD_CHUNK(Momentum, chunk, 2, momenta);
#endif
  directions(chunk, gradients, parameters, args.weight_decay, steps);
#if LISTS > 2
  const Options options = args.options;
  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    const T momentum = first_step() ? steps[j] : options.momentum * T(momenta[j]) + options.undamped * steps[j];
    steps[j] = options.nesterov != 0 ? steps[j] + options.momentum * momentum : momentum;
    momenta[j] = MomentumValue(momentum);
  }
  STORE_CHUNK(Momentum, chunk, 2, momenta);
#endif
  const T rate = learning_rate();
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    parameters[j] -= rate * steps[j];
  STORE_CHUNK(Parameter, chunk, 0, parameters);
}

// torch.optim hands over uninitialized buffers, and takes them as valid even if their first step was skipped.
void clear_momentum(Chunk chunk) {
#if LISTS > 2
  MomentumValue zeros[ELEMENTS];
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    zeros[j] = 0;
  STORE_CHUNK(Momentum, chunk, 2, zeros);
#endif
}

void main() {
  if (!overflowed()) {
    FOR_EACH_CHUNK(update, args.table);
  } else if (first_step()) {
    FOR_EACH_CHUNK(clear_momentum, args.table);
  }
}
