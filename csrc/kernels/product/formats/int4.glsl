// Two codes in a byte, the earlier in the high bits. A code q stands for (q - 8) * scale + zero, and the scales have
// the shape [block, row, scale or zero].
#include "product/format.glsl"

struct Packed {
  uvec4 codes, scale, zero;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint block = quotient(column, weight.block_size);
  return Packed(load_codes(weight, row, column / 2, PACKED_WIDTH / 2), load_scale(weight, 0, uvec3(block, row, 0)),
                load_scale(weight, 0, uvec3(block, row, 1)));
}

SumValue decode(Packed bits, uint j) {
  const int code = int(bitfieldExtract(bits.codes[j / 8], int((j ^ 1) % 8 * 4), 4));
  return fma(SumValue(code - 8), scale_value(0, bits.scale), scale_value(0, bits.zero));
}
