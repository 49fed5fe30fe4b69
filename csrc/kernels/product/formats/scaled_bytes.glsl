// What the formats with a byte for each value share. They declare `value_of_byte` after this.
// Scales 0 has the shape [row, block], as has scales 1, the code for zero, if there is one. Where a row is one block, a
// product leaves its scale to the epilogue if it can, and gives the decoder none.
#include "product/format.glsl"

#if !SCALES
#define EXACT_VALUES
#endif

struct Packed {
  Codes codes;
  uvec4 scale, zero;
};

struct Run {
  uvec4 codes;
  SumValue scale, zero;
};

float value_of_byte(uvec4 words, uint j);

Packed load_packed(PackedWeight weight, uint row, uint column) {
  Packed bits = Packed(load_codes(weight, row, column, PACKED_WIDTH), uvec4(0), uvec4(0));
#if SCALES
  const uint64_t block = uint64_t(row) * weight.scale_step + quotient(column, weight.block_size);
  bits.scale = load_scales(weight, 0, block, 1);
#endif
#if SCALES > 1
  bits.zero = load_scales(weight, 1, block, 1);
#endif
  return bits;
}

Run unpack_run(Packed bits, uint column) {
  Run run = Run(words_of(bits.codes), 1, 0);
#if SCALES
  run.scale = scale_value(0, bits.scale, 0);
#endif
#if SCALES > 1
  run.zero = decode_signed_byte(bits.zero, 0, 1);
#endif
  return run;
}

SumValue decode(Run run, uint j) {
  return (SCALES > 1 ? value_of_byte(run.codes, j) - run.zero : value_of_byte(run.codes, j)) * run.scale;
}
