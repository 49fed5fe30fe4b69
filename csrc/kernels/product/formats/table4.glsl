// NF4 and FP4, as bitsandbytes stores them: two codes in a byte, the earlier in the high bits. A code picks one of the
// 16 numbers in scales 0, which its block's element of scales 1 multiplies. Blocks run on from one row into the next.
// Under double quantization that element is a code too. It picks one of the 256 numbers in scales 2, which an element
// of scales 3 multiplies for each 256 blocks, and to which scales 4 is added.
#include "product/format.glsl"

#define USES_TABLES
#define DOUBLE_QUANTIZED (SCALES > 2)

shared float code_table[16];
#if DOUBLE_QUANTIZED
shared float scale_table[256];
float scale_offset;
#endif

void load_tables(PackedWeight weight) {
  for (uint i = thread_id(); i < 16; i += THREADS) code_table[i] = float(load(Scale0(weight.scales[0]), i));
#if DOUBLE_QUANTIZED
  for (uint i = thread_id(); i < 256; i += THREADS) scale_table[i] = float(load(Scale2(weight.scales[2]), i));
  scale_offset = float(load(Scale4(weight.scales[4]), 0));
#endif
}

struct BlockScale {
  uvec4 own, shared_factor;
};

#if DOUBLE_QUANTIZED
BlockScale load_block_scale(PackedWeight weight, uint block) {
  return BlockScale(load_scales(weight, 1, block, 1), load_scales(weight, 3, block / 256, 1));
}
// Rounded twice, as the library does.
SumValue value_of(BlockScale scale) {
  precise float value = scale_table[scale.own.x] * float(scale_value(3, scale.shared_factor, 0)) + scale_offset;
  return value;
}
#else
BlockScale load_block_scale(PackedWeight weight, uint block) {
  return BlockScale(load_scales(weight, 1, block, 1), uvec4(0));
}
SumValue value_of(BlockScale scale) { return scale_value(1, scale.own, 0); }
#endif

// With RAGGED_ROWS, a run may pass into the next block after `first_count` values.
struct Packed {
  Codes codes;
  BlockScale first, second;
  uint first_count;
};

struct Run {
  uvec4 codes;
  SumValue first, second;
  uint first_count;
};

Packed load_packed(PackedWeight weight, uint row, uint column) {
  const uint line = row * weight.columns, block = quotient(line + column, weight.block_size);
  const uint last_block = quotient(line + min(column + PACKED_WIDTH, weight.columns) - 1, weight.block_size);
  const BlockScale first = load_block_scale(weight, block);
  return Packed(load_codes(weight, row, column / 2, PACKED_WIDTH / 2), first,
                RAGGED_ROWS != 0 ? load_block_scale(weight, last_block) : first,
                (block + 1) * weight.block_size.value - line - column);
}

Run unpack_run(Packed bits, uint column) {
  return Run(words_of(bits.codes), value_of(bits.first), value_of(bits.second), bits.first_count);
}

SumValue decode(Run run, uint j) {
  const SumValue scale = RAGGED_ROWS != 0 && j >= run.first_count ? run.second : run.first;
  return code_table[run.codes[j / 8] >> (j ^ 1) % 8 * 4 & 15] * scale;
}
