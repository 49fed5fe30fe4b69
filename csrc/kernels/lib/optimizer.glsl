// What the fused optimizers share. Lists 0 and 1 of the table are the parameters and their gradients.
// A kernel first defines T and `Options`, the numbers that its launcher passes.
#include "lib/tensor_table.glsl"

struct Arguments {
  TensorTable table;
  Number stored_learning_rate;  // If STORED_RATE.
  Flag grad_scale;              // If SCALED.
  Flag found_inf;               // If SKIPPABLE.
  uint maximize;
  uint option;  // A switch of the optimizer's own.
  T learning_rate;
  T weight_decay;
  Options options;
};
KERNEL_ARGUMENTS(Arguments);

bool overflowed() { return SKIPPABLE != 0 && load(args.found_inf, 0) != 0; }

T learning_rate() {
  if (STORED_RATE == 0) return args.learning_rate;
  return load(args.stored_learning_rate, 0);
}

// The directions to descend along: gradients, unscaled in memory too, with the penalty of `weight_decay`.
void directions(Chunk chunk, GradientValue gradients[ELEMENTS], T parameters[ELEMENTS], T weight_decay,
                out T results[ELEMENTS]) {
  if (SCALED != 0) {
    const float scale = load(args.grad_scale, 0);
    UNROLL for (uint j = 0; j < ELEMENTS; ++j)
      gradients[j] /= scale;
    STORE_CHUNK(Gradient, chunk, 1, gradients);
  }
  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    results[j] = T(args.maximize != 0 ? -gradients[j] : gradients[j]);
    if (weight_decay != 0) results[j] += weight_decay * parameters[j];
  }
}
