// Calls `apply`, which elementwise.cpp generates,. List 0 of the table is the output.
// Of its PARAMETERS, number i comes from SOURCEi: a list of the table, or one of the three below.
#include "lib/tensor_table.glsl"

#define FROM_NUMBER 8   // In the arguments.
#define FROM_NUMBERS 9  // One for each position.
#define FROM_DEVICE 10  // A tensor of dtype Stored.

struct Arguments {
  TensorTable table;
  uint64_t addresses[4];
  ScalarBits numbers[4];
};
KERNEL_ARGUMENTS(Arguments);

T number_of(const uint i, const uint source, uint position) {
  if (source == FROM_DEVICE) return convert(Common, load(Stored(args.addresses[i]), 0));
  if (source == FROM_NUMBER) return scalar(Common, args.numbers[i]);
  const uvec4 bits = load_bits(args.addresses[i] + position * 16, 16);
  return scalar(Common, ScalarBits(uint[](bits.x, bits.y, bits.z, bits.w)));
}

#define READ(i)                                                           \
  Input##i##Value x##i[ELEMENTS];                                         \
  if (SOURCE##i < FROM_NUMBER) {                                          \
    LOAD_CHUNK(Input##i, chunk, min(SOURCE##i, LISTS - 1), x##i);         \
  } else {                                                                \
    x##i[0] = convert(Input##i, number_of(i, SOURCE##i, chunk.position)); \
    UNROLL for (uint j = 1; j < ELEMENTS; ++j) x##i[j] = x##i[0];         \
  }
#define PASS(i) x##i[j],

#if PARAMETERS == 1
#define FOR_EACH_PARAMETER(F) F(0)
#elif PARAMETERS == 2
#define FOR_EACH_PARAMETER(F) F(0) F(1)
#elif PARAMETERS == 3
#define FOR_EACH_PARAMETER(F) F(0) F(1) F(2)
#else
#define FOR_EACH_PARAMETER(F) F(0) F(1) F(2) F(3)
#endif

void update(Chunk chunk) {
  FOR_EACH_PARAMETER(READ)
  Output0Value results[ELEMENTS];
  UNROLL for (uint j = 0; j < ELEMENTS; ++j)
    apply(FOR_EACH_PARAMETER(PASS) results[j]);
  STORE_CHUNK(Output0, chunk, 0, results);
}

void main() { FOR_EACH_CHUNK(update, args.table); }
