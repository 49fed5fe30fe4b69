// The codes and scales of int4.glsl, with the codes in the order that CUDA gives them and torchao's checkpoints keep.
// They are words of the shape [row / 8, column / 128, row % 8, column % 8 / 2, column % 128 / 32]. A word has four even
// columns, 8 apart, in its low half, and their odd neighbours in its high half.
#include "product/format.glsl"

struct Packed {
  uvec4 words, scales;
};

struct Run {
  uvec4 words;
  SumValue scale, zero;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint64_t tile = weight.codes + uint64_t(row & ~7u) * weight.row_bytes + column / 128 * 512;
  const uint first = row % 8 * 16 + column % 8 * 2 + column % 128 / 32;
  uvec4 words = uvec4(0);
  UNROLL for (uint i = 0; i < min(PACKED_WIDTH / 2, 4); ++i)
    words[i] = load_bits(tile + 4 * (first + 4 * i), 4).x;
  const uint64_t block = uint64_t(quotient(column, weight.block_size)) * weight.rows + row;
  return Packed(words, load_scales(weight, 0, 2 * block, 2));
}

Run unpack_run(Packed bits, uint column) {
  return Run(bits.words >> column % 32 / 8 * 4, scale_value(0, bits.scales, 0), scale_value(0, bits.scales, 1));
}

SumValue decode(Run run, uint j) {
  return decode_field(run.words[j % 8 / 2], j % 2 * 16 + j / 8 * 4, 4, 8, run.scale, run.zero);
}
