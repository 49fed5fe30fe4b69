// What a weight format includes first. It then defines how PACKED_WIDTH values of one row are loaded and decoded:
//
//   struct Packed                                                  their codes and scales, as bits
//   Packed load_packed(PackedWeight weight, uint row, uint column)   only loads, so that nothing waits for them yet
//   SumValue decode(Packed bits, uint j)                           value j, where j is constant after unrolling
//
// PACKED_WIDTH is a power of two, from 2 to the format's width. `row` and `column` are the weight's own, whichever way
// the product walks it. They lie inside it, and `column` is a multiple of PACKED_WIDTH. If a row may end among the
// values, bytes of zero must decode to zero.
#include "lib/layout.glsl"
#include "product/matrix.glsl"

// Mirrors packed.cpp.
struct PackedWeight {
  Matrix codes;
#if SCALES
  Matrix scales[SCALES];  // Number i has the dtype Scalei.
#endif
  Divisor block_size;
  uint row_bytes;
};

// A constant count of bytes, a power of two up to 16, from byte `first` of a row. That is a multiple of the count, or
// of the format's alignment. Those past the row's end are zero, and are not read.
uvec4 load_codes(PackedWeight weight, uint row, uint first, const uint bytes) {
  const uint64_t line = weight.codes.address + uint64_t(row) * weight.codes.row_stride;
  const uint piece = min(bytes, CODE_ALIGNMENT), step = CODE_ALIGNMENT > 1 ? 1 : weight.codes.column_stride;
  uvec4 bits = uvec4(0);
  UNROLL for (uint i = 0; i < bytes; i += piece) {
    uvec4 part = uvec4(0);
    if (i == 0 || first + i < weight.row_bytes) part = load_bits(line + uint64_t(first + i) * step, piece);
    UNROLL for (uint word = 0; word < max(piece / 4, 1); ++word)
      bits[i / 4 + word] |= part[word] << i % 4 * 8;
  }
  return bits;
}

uint64_t scale_address(Matrix scales, uvec3 at, const uint size) {
  const uint64_t within = uint64_t(at.y) * scales.row_stride + uint64_t(at.z) * scales.column_stride;
  return scales.address + (at.x * scales.batch_stride + within) * size;
}

// The bits of the element of scales i at a position in three dimensions, and the number that those stand for.
#define load_scale(weight, i, at) load_bits(scale_address(weight.scales[i], at, Scale##i##Size), Scale##i##Size)
#define scale_value(i, bits) convert(Sum, unpack(Scale##i(0ul), bits, 0))
