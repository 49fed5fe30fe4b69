// Gives each input the gradients of the windows whose maximum it was. A thread owns 2 x 2 input pixels of a few
// channels, so that it reads the wide indices of a window once for all four.
// With PAIRED, the two pixels of a row can be stored at once.
#include "image/max_pool_common.glsl"

// The windows that touch `count` inputs from `first` on: the first, and the end.
uvec2 windows_over(Axis axis, uint first, uint count) {
  const uint round_up = axis.denominator.value - 1;
  const uint after_first = (first + 1 + axis.padding) * axis.numerator;
  const uint begin = quotient(max(after_first, axis.reach) - axis.reach + round_up, axis.denominator);
  const uint end = quotient((first + count + axis.padding) * axis.numerator + round_up, axis.denominator);
  return uvec2(begin, min(end, axis.output_size));
}

void main() {
  if (!find_place()) return;
  const uvec3 corner = place * uvec3(2, 2, 1);
  const uvec2 xs = windows_over(args.x, corner.x, 2);
  const uvec2 ys = windows_over(args.y, corner.y, 2);
  const uvec2 zs = DIMS == 3 ? windows_over(Z_AXIS, corner.z, 1) : uvec2(0, 1);

  uint pixels[4];
  DataValue sums[4][RUNS][RUN];
  UNROLL for (uint p = 0; p < 4; ++p) {
    pixels[p] = flat_index(corner.x + p % 2, corner.y + p / 2, corner.z);
    UNROLL for (uint i = 0; i < RUNS; ++i) UNROLL
      for (uint j = 0; j < RUN; ++j) sums[p][i][j] = 0;
  }

  for (uint z = zs[0]; z < zs[1]; ++z) {
    for (uint y = ys[0]; y < ys[1]; ++y) {
      for (uint x = xs[0]; x < xs[1]; ++x) {
        UNROLL for (uint i = 0; i < RUNS; ++i) {
          int64_t winners[RUN];
          DataValue gradients[RUN];
          load(indices, output_offsets[i] + output_offset(x, y, z), winners);
          load(outputs, output_offsets[i] + output_offset(x, y, z), gradients);
          UNROLL for (uint p = 0; p < 4; ++p) UNROLL
            for (uint j = 0; j < RUN; ++j) {
              if (uint(winners[j]) == pixels[p]) sums[p][i][j] += gradients[j];
            }
        }
      }
    }
  }

  UNROLL for (uint i = 0; i < RUNS; ++i) UNROLL
    for (uint p = 0; p < 4; p += 1 + PAIRED) {
      const uint x = corner.x + p % 2;
      const uint y = corner.y + p / 2;
      if (!owned[i] || x >= args.x.input_size || y >= args.y.input_size) continue;
#if PAIRED
      store(inputs, input_offsets[i] + input_offset(x, y, corner.z), DataValue[](sums[p][i][0], sums[p + 1][i][0]));
#else
      store(inputs, input_offsets[i] + input_offset(x, y, corner.z), sums[p][i]);
#endif
    }
}
