// GGUF's Q6_K. A block of 256 values has 128 bytes with their low four bits, 64 with their high two, a signed byte as
// the scale of each 16, and a float16 unit for those. A code q stands for (q - 32) * scale.
// Of 128 values, the first 64 lie in the low bits of 64 bytes, and each 32 in the next two bits of 32 bytes.
#include "product/format.glsl"

struct Packed {
  Codes low, high, scale, unit;
};

struct Run {
  uvec4 codes;
  SumValue scale;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint block = column / 256 * 210, part = column % 256 / 128;
  return Packed(load_codes(weight, row, block + 64 * part + column % 64, PACKED_WIDTH),
                load_codes(weight, row, block + 128 + 32 * part + column % 32, PACKED_WIDTH),
                load_codes(weight, row, block + 192 + column % 256 / 16, 1), load_codes(weight, row, block + 208, 2));
}

Run unpack_run(Packed bits, uint column) {
  const uvec4 low = words_of(bits.low) >> column % 128 / 64 * 4 & 0x0f0f0f0fu;
  const uvec4 high = words_of(bits.high) >> column % 128 / 32 * 2 & 0x03030303u;
  return Run(low | high << 4, decode_signed_byte(words_of(bits.scale), 0, unpackHalf2x16(words_of(bits.unit).x).x));
}

SumValue decode(Run run, uint j) { return decode_byte(run.codes, j, 32, run.scale, 0); }
