// GGUF's Q8_0. A block of 32 values has a float16 scale, and then a signed byte for each.
#include "product/format.glsl"

struct Packed {
  Codes scale, codes;
};

struct Run {
  uvec4 codes;
  float scale;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint block = column / 32 * 34;
  return Packed(load_codes(weight, row, block, 2), load_codes(weight, row, block + 2 + column % 32, PACKED_WIDTH));
}

Run unpack_run(Packed bits, uint column) { return Run(words_of(bits.codes), unpackHalf2x16(words_of(bits.scale).x).x); }

SumValue decode(Run run, uint j) { return decode_signed_byte(run.codes, j, run.scale); }
