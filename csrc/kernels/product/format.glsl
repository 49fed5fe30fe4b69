// What a weight format includes first. It then says how a run of PACKED_WIDTH values in one row is read:
//
//   Packed load_packed(PackedWeight weight, uint row, uint column)   only loads, so that nothing waits for them yet
//   Run unpack_run(Packed bits, uint column)                         does what the run's values have in common
//   SumValue decode(Run run, uint j)                                 value j, where j is constant after unrolling
//
// It declares both structures. PACKED_WIDTH is a power of two, from 2 to the format's width. `row` and `column` are the
// weight's own, whichever way the product walks it. They lie inside it, and `column` is a multiple of PACKED_WIDTH.
// With RAGGED_ROWS the row may end within the run, and the values past its end may be anything.
//
// A format with tables defines USES_TABLES, and `void load_tables(PackedWeight weight)`, which all threads call first.
// One whose values fit every floating-point dtype defines EXACT_VALUES.
#include "lib/layout.glsl"

// Mirrors packed.cpp.
struct PackedWeight {
  uint64_t codes;
#if SCALES
  uint64_t scales[SCALES];  // Number i has the dtype Scalei.
#endif
  uint rows, columns;
  uint row_stride, row_bytes;
  uint scale_step;  // From one row's scale to the next, in the formats that have those.
  Divisor block_size;
};

// Bytes of codes as they come from memory. Those that may lie off their alignment come in aligned pieces, since a few
// wide loads and shifts are far quicker than many narrow loads.
struct Codes {
  uvec2 pieces[3];
  uint skipped_bits;
};

// A constant count of bytes, a power of two up to 16, from byte `first` of a row. That is a multiple of the count, or
// of the format's alignment. No load leaves the aligned 16 bytes that hold the row's last.
Codes load_codes(PackedWeight weight, uint row, uint first, const uint bytes) {
  const uint64_t address = weight.codes + uint64_t(row) * weight.row_stride + first;
  Codes codes = Codes(uvec2[](uvec2(0), uvec2(0), uvec2(0)), 0);
  if (bytes <= CODE_ALIGNMENT) {
    const uvec4 bits = load_bits(address, bytes);
    codes.pieces[0] = bits.xy;
    codes.pieces[1] = bits.zw;
    return codes;
  }
  const uint skipped = uint(address) & 7;
  const uint last = skipped + (RAGGED_ROWS != 0 ? min(bytes, weight.row_bytes - first) : bytes) - 1 & ~7u;
  UNROLL for (uint i = 0; i < 3; ++i) {
    if (i < bytes / 16 + 2) codes.pieces[i] = load_bits((address & ~7ul) + min(8 * i, last), 8).xy;
  }
  codes.skipped_bits = 8 * skipped;
  return codes;
}

// What lies past the count of bytes that was loaded may be anything.
uvec4 words_of(Codes codes) {
  const uint loaded[6] = {codes.pieces[0].x, codes.pieces[0].y, codes.pieces[1].x,
                          codes.pieces[1].y, codes.pieces[2].x, codes.pieces[2].y};
  uvec4 words;
  UNROLL for (uint i = 0; i < 4; ++i) {
    const uvec2 pair = codes.skipped_bits < 32 ? uvec2(loaded[i], loaded[i + 1]) : uvec2(loaded[i + 1], loaded[i + 2]);
    words[i] = uint(packUint2x32(pair) >> codes.skipped_bits % 32);
  }
  return words;
}

// (field - bias) * scale + zero, for an unsigned field within one byte of `word`. Extracting and converting a field
// would take the slowest instructions. But as it stands, it is the low bits of a float with the right exponent.
SumValue decode_field(uint word, const uint first, const uint bits, const uint bias, SumValue scale, SumValue zero) {
  const uint place = first % 8, mask = (1u << bits) - 1 << place;
#if KEEPS_FLOAT16_DENORMALS
  // A denormal float16 needs no exponent, so one mask serves two fields.
  const float tiny = unpackHalf2x16(word >> (first & 8) & mask * 0x10001)[first / 16];
  return fma(SumValue(tiny), scale * SumValue(1 << 24 - place), fma(-SumValue(bias), scale, zero));
#else
  const uint power = 150 - place << 23;
  precise float field = uintBitsToFloat(power | word >> first - place & mask) - uintBitsToFloat(power | bias << place);
  return fma(SumValue(field), scale, zero);
#endif
}

SumValue decode_byte(uvec4 words, uint j, const uint bias, SumValue scale, SumValue zero) {
  return decode_field(words[j / 4], j % 4 * 8, 8, bias, scale, zero);
}
SumValue decode_signed_byte(uvec4 words, uint j, SumValue scale) {
  return decode_byte(words ^ 0x80808080u, j, 128, scale, 0);
}

// The bits of `count` elements of scales i, from `index` on, and the number that element j of those stands for.
#define load_scales(weight, i, index, count) \
  load_bits(weight.scales[i] + uint64_t(index) * Scale##i##Size, count * Scale##i##Size)
#define scale_value(i, bits, j) convert(Sum, unpack(Scale##i(0ul), bits, j))
