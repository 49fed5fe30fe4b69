// PyTorch's: two codes in a byte, the earlier in the high bits. A code q stands for (q - 8) * scale + zero, and the
// scales have the shape [block, row, scale or zero].
#include "product/format.glsl"

struct Packed {
  Codes codes;
  uvec4 scales;
};

struct Run {
  uvec4 codes;
  SumValue scale, zero;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint64_t block = uint64_t(quotient(column, weight.block_size)) * weight.rows + row;
  return Packed(load_codes(weight, row, column / 2, PACKED_WIDTH / 2), load_scales(weight, 0, 2 * block, 2));
}

Run unpack_run(Packed bits, uint column) {
  return Run(words_of(bits.codes), scale_value(0, bits.scales, 0), scale_value(0, bits.scales, 1));
}

SumValue decode(Run run, uint j) { return decode_field(run.codes[j / 8], (j ^ 1) % 8 * 4, 4, 8, run.scale, run.zero); }
