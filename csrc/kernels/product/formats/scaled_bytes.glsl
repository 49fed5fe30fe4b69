// What the formats with a byte for each value share. They declare `value_of_byte` after this.
// A row has one scale. Where a product can, it leaves that to its epilogue, and gives the decoder none.
#include "product/format.glsl"

#if !SCALES
#define EXACT_VALUES
#endif

struct Packed {
  Codes codes;
  uvec4 scale;
};

struct Run {
  uvec4 codes;
  SumValue scale;
};

float value_of_byte(uvec4 words, uint j);

#if SCALES
Packed load_packed(PackedWeight weight, uint row, uint column) {
  return Packed(load_codes(weight, row, column, PACKED_WIDTH),
                load_scales(weight, 0, uint64_t(row) * weight.scale_step, 1));
}
Run unpack_run(Packed bits, uint column) { return Run(words_of(bits.codes), scale_value(0, bits.scale, 0)); }
#else
Packed load_packed(PackedWeight weight, uint row, uint column) {
  return Packed(load_codes(weight, row, column, PACKED_WIDTH), uvec4(0));
}
Run unpack_run(Packed bits, uint column) { return Run(words_of(bits.codes), 1); }
#endif

SumValue decode(Run run, uint j) { return value_of_byte(run.codes, j) * run.scale; }
