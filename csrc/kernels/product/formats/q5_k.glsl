// GGUF's Q5_K. It is Q4_K with 32 more bytes after the header. Bit i of those is the fifth of the codes from 32 i on.
#include "product/format.glsl"
#include "product/formats/k_header.glsl"

struct Packed {
  Codes header, high, low;
};

struct Run {
  uvec4 codes;
  vec2 scales;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint block = column / 256 * 176, first = block + 16 + column % 32;
  return Packed(load_codes(weight, row, block, 16), load_codes(weight, row, first, PACKED_WIDTH),
                load_codes(weight, row, first + 32 + column % 256 / 64 * 32, PACKED_WIDTH));
}

Run unpack_run(Packed bits, uint column) {
  const uvec4 low = words_of(bits.low) >> column % 64 / 32 * 4 & 0x0f0f0f0fu;
  const uvec4 high = words_of(bits.high) >> column % 256 / 32 & 0x01010101u;
  return Run(low | high << 4, scale_and_minimum(words_of(bits.header), column));
}

SumValue decode(Run run, uint j) { return decode_byte(run.codes, j, 0, run.scales.x, -run.scales.y); }
