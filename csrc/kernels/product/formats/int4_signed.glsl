// torchao's plain int4: two signed codes in a byte, the earlier in the low bits. A code q stands for q * scale + zero.
// Scales 0 has the scales and scales 1 the zeros, each of the shape [block, row].
#include "product/format.glsl"

struct Packed {
  Codes codes;
  uvec4 scale, zero;
};

struct Run {
  uvec4 codes;
  SumValue scale, zero;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint64_t block = uint64_t(quotient(column, weight.block_size)) * weight.rows + row;
  return Packed(load_codes(weight, row, column / 2, PACKED_WIDTH / 2), load_scales(weight, 0, block, 1),
                load_scales(weight, 1, block, 1));
}

Run unpack_run(Packed bits, uint column) {
  return Run(words_of(bits.codes) ^ 0x88888888u, scale_value(0, bits.scale, 0), scale_value(1, bits.zero, 0));
}

SumValue decode(Run run, uint j) { return decode_field(run.codes[j / 8], j % 8 * 4, 4, 8, run.scale, run.zero); }
