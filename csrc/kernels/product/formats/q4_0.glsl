// GGUF's Q4_0. A block of 32 values has a float16 scale, and then 16 bytes. Their low bits are the first 16 codes, and
// their high bits the others. A code q stands for (q - 8) * scale.
#include "product/format.glsl"

struct Packed {
  Codes scale, codes;
};

struct Run {
  uvec4 codes;
  float scale;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint block = column / 32 * 18;
  return Packed(load_codes(weight, row, block, 2),
                load_codes(weight, row, block + 2 + (PACKED_WIDTH < 16 ? column % 16 : 0), min(PACKED_WIDTH, 16)));
}

Run unpack_run(Packed bits, uint column) {
  const uint shift = PACKED_WIDTH < 32 ? column % 32 / 16 * 4 : 0;
  return Run(words_of(bits.codes) >> shift, unpackHalf2x16(words_of(bits.scale).x).x);
}

SumValue decode(Run run, uint j) {
  return decode_field(run.codes[j % 16 / 4], j % 4 * 8 + j / 16 * 4, 4, 8, run.scale, 0);
}
