// Finds the largest magnitude in each block of values, and for each value the nearest entry of a table, as a share of
// that. With 16 LEVELS two codes share a byte, the earlier in the high bits. `lanes` threads share a block.
#define TABLES 1
#include "quantize/nearest.glsl"

struct Arguments {
  Data values;
  Byte codes;
  Table absmax, table;
  uint64_t count;
  uint block_size, lanes;
};
KERNEL_ARGUMENTS(Arguments);

const uint CODES_PER_BYTE = LEVELS == 16 ? 2 : 1;

#if LEVELS == 16
// FP4's table is in the order of its bit patterns.
shared float sorted[LEVELS];
shared uint code_of_rank[LEVELS];

void load_table() {
  const uint code = thread_id();
  const float own = load(args.table, code % LEVELS);
  uint rank = 0;
  UNROLL for (uint i = 0; i < LEVELS; ++i) {
    const float other = load(args.table, i);
    rank += uint(other < own || (other == own && i < code));
  }
  if (code < LEVELS) {
    sorted[rank] = own;
    code_of_rank[rank] = code;
  }
  barrier();
  if (code < LEVELS - 1) boundaries[0][code] = (sorted[code] + sorted[code + 1]) * 0.5;
}

// The CPU divides a last, shorter block, and multiplies the others.
uint encode(float x, float absmax, float factor, bool is_short) {
  return code_of_rank[nearest(0, is_short && absmax != 0 ? div(x, absmax) : x * factor)];
}
#else
void load_table() { load_boundaries(0, args.table); }

uint encode(float x, float absmax, float factor, bool is_short) { return byte_code(0, x, absmax, factor); }
#endif

void main() {
  load_table();
  barrier();

  const uint lanes = args.lanes, lane = thread_id() & (lanes - 1);
  const uint block = group_id().x * (THREADS >> findMSB(lanes)) + (thread_id() >> findMSB(lanes));
  const uint64_t first = uint64_t(block) * args.block_size;
  const uint size = first < args.count ? uint(min(args.count - first, uint64_t(args.block_size))) : 0;
  const Data values = advance(args.values, size > 0 ? first : 0);

  float absmax = 0;
  for (uint i = lane; i < size; i += lanes) absmax = maximum(absmax, abs(load(values, i)));
  absmax = largest(absmax, lanes);
  if (size > 0 && lane == 0) store(args.absmax, block, absmax);

  const float factor = factor_of(absmax);
  for (uint i = lane * CODES_PER_BYTE; i < size; i += lanes * CODES_PER_BYTE) {
    uint bits = 0;
    UNROLL for (uint j = 0; j < CODES_PER_BYTE; ++j) {
      const float x = load(values, min(i + j, size - 1));
      bits = bits << 4 | encode(i + j < size ? x : 0, absmax, factor, size < args.block_size);
    }
    store(args.codes, (first + i) / CODES_PER_BYTE, int(bits));
  }
}
