// GGUF's Q4_K. After a block's header come 32 bytes for each 64 values. Their low bits are the first 32 codes, and
// their high bits the others.
#include "product/format.glsl"
#include "product/formats/k_header.glsl"

struct Packed {
  Codes header, codes[2];
};

struct Run {
  uvec4 codes[2];
  vec2 scales;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint block = column / 256 * 144, first = block + 16 + column % 256 / 64 * 32 + column % 32;
  const Codes low = load_codes(weight, row, first, min(PACKED_WIDTH, 16));
  return Packed(load_codes(weight, row, block, 16),
                Codes[](low, PACKED_WIDTH > 16 ? load_codes(weight, row, first + 16, 16) : low));
}

Run unpack_run(Packed bits, uint column) {
  const uint shift = column % 64 / 32 * 4;
  return Run(uvec4[](words_of(bits.codes[0]) >> shift, words_of(bits.codes[1]) >> shift),
             scale_and_minimum(words_of(bits.header), column));
}

SumValue decode(Run run, uint j) {
  return decode_field(run.codes[j / 16][j % 16 / 4], j % 4 * 8, 4, 0, run.scales.x, -run.scales.y);
}
