// A step of Adam or AdamW. Lists 2 to 4 are the step counts and the running averages of
// the gradients and of their squares. List 5, for AMSGrad, is the largest of the last so far.
#include "lib/math.glsl"
#define T NumberValue

// The host derives the last two in float64, since beta is so near to one.
struct Decay {
  T beta;
  T complement;
  T logarithm;
};

struct Options {
  Decay first;
  Decay second;
  T eps;
};
#include "lib/optimizer.glsl"

// 1 - beta^count.
T bias_correction(Decay decay, T count) { return -expm1(count * decay.logarithm); }

void update(Chunk chunk) {
  T parameters[ELEMENTS], steps[ELEMENTS];
  GradientValue gradients[ELEMENTS];
  AverageValue averages[ELEMENTS];
  SquareValue squares[ELEMENTS];
  LOAD_CHUNK(Parameter, chunk, 0, parameters);
  LOAD_CHUNK(Gradient, chunk, 1, gradients);
  LOAD_CHUNK(Average, chunk, 3, averages);
  LOAD_CHUNK(Square, chunk, 4, squares);
#if LISTS > 5
  LargestValue largest[ELEMENTS];
  LOAD_CHUNK(Largest, chunk, 5, largest);
#endif

  const Options options = args.options;
  const T count = T(load(Count(chunk.addresses[2]), 0));
  const T rate = learning_rate();
  const T step_size = rate / bias_correction(options.first, count);
  const T root_scale = 1 / sqrt(bias_correction(options.second, count));
  const bool decoupled = args.option != 0;
  const T kept = decoupled ? 1 - rate * args.weight_decay : T(1);
  directions(chunk, gradients, parameters, decoupled ? T(0) : args.weight_decay, steps);

  UNROLL for (uint j = 0; j < ELEMENTS; ++j) {
    const T average = options.first.beta * T(averages[j]) + options.first.complement * steps[j];
    T square = options.second.beta * T(squares[j]) + options.second.complement * steps[j] * steps[j];
    averages[j] = AverageValue(average);
    squares[j] = SquareValue(square);
#if LISTS > 5
    square = maximum(square, T(largest[j]));
    largest[j] = LargestValue(square);
#endif
    parameters[j] = kept * parameters[j] - step_size * average / (sqrt(square) * root_scale + options.eps);
  }

  STORE_CHUNK(Parameter, chunk, 0, parameters);
  STORE_CHUNK(Average, chunk, 3, averages);
  STORE_CHUNK(Square, chunk, 4, squares);
#if LISTS > 5
  STORE_CHUNK(Largest, chunk, 5, largest);
#endif
}

void main() {
  if (overflowed()) return;
  FOR_EACH_CHUNK(update, args.table);
}
