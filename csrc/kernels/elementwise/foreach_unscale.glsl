// Unscales gradients, and raises a flag if one is not finite.
#include "lib/tensor_table.glsl"

struct Arguments {
  TensorTable table;
  Float found_inf;
  Float inverse_scale;
};
KERNEL_ARGUMENTS(Arguments);

void update(Chunk chunk) {
  DataValue xs[ELEMENTS];
  LOAD_CHUNK(Data, chunk, 0, xs);
  bool overflowed = false;
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    overflowed = overflowed || isinf(xs[j]) || isnan(xs[j]);
  if (overflowed) store(args.found_inf, 0, 1.0);

  // GradScaler passes one when it only wants the check.
  const float factor = load(args.inverse_scale, 0);
  if (factor == 1) return;
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    xs[j] *= factor;
  STORE_CHUNK(Data, chunk, 0, xs);
}

void main() { FOR_EACH_CHUNK(update, args.table); }
