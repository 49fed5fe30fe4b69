// The maximum of a window, and with HAS_INDICES where it is. A thread owns one output pixel of a few channels,
// and loads TAPS pixels of a row at a time.
#include "image/max_pool_common.glsl"

// The first tap of window i that is inside the input, and the end.
uvec2 window(Axis axis, uint i) {
  uint begin = quotient(i * axis.numerator, axis.denominator);
  while (begin < axis.padding) begin += axis.dilation;
  const uint end = quotient(i * axis.numerator + axis.reach, axis.denominator);
  return uvec2(begin - axis.padding, min(end - axis.padding, axis.input_size));
}

void main() {
  if (!find_place()) return;
  const uvec2 xs = window(args.x, place.x);
  const uvec2 ys = window(args.y, place.y);
  const uvec2 zs = DIMS == 3 ? window(Z_AXIS, place.z) : uvec2(0, 1);

  DataValue best[RUNS][RUN];
  uint best_index[RUNS][RUN];
  UNROLL for (uint i = 0; i < RUNS; ++i) UNROLL
    for (uint j = 0; j < RUN; ++j) {
      best[i][j] = scalar(Data, args.lowest);
      best_index[i][j] = flat_index(xs[0], ys[0], zs[0]);
    }

  for (uint z = zs[0]; z < zs[1]; z += Z_AXIS.dilation) {
    for (uint y = ys[0]; y < ys[1]; y += args.y.dilation) {
      for (uint first = xs[0]; first < xs[1]; first += TAPS * args.x.dilation) {
        // Past the window's end the last tap repeats, which changes nothing.
        uint taps[TAPS];
        DataValue values[TAPS][RUNS][RUN];
        uint x = first;
        UNROLL for (uint tap = 0; tap < TAPS; ++tap) {
          taps[tap] = flat_index(x, y, z);
          UNROLL for (uint i = 0; i < RUNS; ++i)
            load(inputs, input_offsets[i] + input_offset(x, y, z), values[tap][i]);
          if (x + args.x.dilation < xs[1]) x += args.x.dilation;
        }
        UNROLL for (uint tap = 0; tap < TAPS; ++tap) {
          UNROLL for (uint i = 0; i < RUNS; ++i) UNROLL
            for (uint j = 0; j < RUN; ++j) {
              const DataValue value = values[tap][i][j];
#if DataKind == KIND_FLOAT
              const bool wins = isnan(value) || value > best[i][j];
#else
              const bool wins = value > best[i][j];
#endif
              best[i][j] = wins ? value : best[i][j];
              best_index[i][j] = wins ? taps[tap] : best_index[i][j];
            }
        }
      }
    }
  }

  UNROLL for (uint i = 0; i < RUNS; ++i) {
    if (!owned[i]) continue;
    const uint offset = output_offsets[i] + output_offset(place.x, place.y, place.z);
    store(outputs, offset, best[i]);
#if HAS_INDICES
    int64_t wide[RUN];
    UNROLL for (uint j = 0; j < RUN; ++j)
      wide[j] = int64_t(best_index[i][j]);
    store(indices, offset, wide);
#endif
  }
}
