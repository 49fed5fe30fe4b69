// Moves units of UNIT bytes between `values` and the places in `table` that INDICES index tensors select.
// A thread owns ITEMS units, THREADS apart. Strides are in bytes, and RANK is the capacity of the layout.
// Floats are added in the dtype Part.
#if HAS_FLOAT_ATOMICS
#extension GL_EXT_shader_atomic_float : require
#endif
#include "lib/bounds.glsl"
#include "lib/layout.glsl"

// MODE is one of:
#define GATHER 0
#define SCATTER 1
#define ADD_INTEGER 2
#define ADD_FLOAT 3
#define MAX_FLOAT 4
#define MIN_FLOAT 5
#define LOCATE 6  // Writes each offset in the table, in elements, to `values`; -1 for an index out of range.

#define TABLE 0
#define VALUES 1
#define OPERANDS (2 + INDICES)
DEFINE_LAYOUT(Layout, RANK, OPERANDS)

struct IndexedDimension {
  Index positions;
  int64_t size;
  uint64_t stride;
};

struct Arguments {
  uint64_t table;
  uint64_t values;
  uint64_t first_offset;
  Bounds bounds;
  IndexedDimension indexed[INDICES];
  uint wraps;
  uint element_shift;
  uint count;
  Layout strides;
};
KERNEL_ARGUMENTS(Arguments);

layout(buffer_reference, std430, buffer_reference_align = 4) buffer Int { int number; };

void add_integer(uint64_t address, uvec4 bits) {
  Bytes4 low_word = Bytes4(address), high_word = Bytes4(address + 4);
  const uint before = atomicAdd(low_word.bits, bits.x);
  // Each carry is seen by the one addition that causes it, so 64 bits need no 64-bit atomics.
  const uint high = bits.y + uint(before + bits.x < before);
  if (UNIT == 8 && high != 0) atomicAdd(high_word.bits, high);
}

#if MODE == ADD_FLOAT
layout(buffer_reference, std430, buffer_reference_align = PartSize) buffer Summed { PartValue number; };

// A complex number has two parts.
void add_float(uint64_t address, uvec4 bits) {
  UNROLL for (uint i = 0; i < UNIT / PartSize; ++i) {
    Summed target = Summed(address + i * PartSize);
    atomicAdd(target.number, unpack(Part(0ul), bits, i));
  }
}
#endif

// Positive floats order as signed integers do, and negative ones against unsigned integers. A NaN gets the winning
// sign.
void keep_extreme(uint64_t address, uint bits) {
  Int as_signed = Int(address);
  Bytes4 as_unsigned = Bytes4(address);
  const float value = uintBitsToFloat(bits), held = uintBitsToFloat(as_unsigned.bits);
  if (isnan(held) || (MODE == MAX_FLOAT ? held > value : held < value)) return;
  if (isnan(value)) bits = MODE == MAX_FLOAT ? 0x7fc00000u : 0xffc00000u;
  const bool negative = int(bits) < 0;
  if (MODE == MAX_FLOAT && !negative) atomicMax(as_signed.number, int(bits));
  if (MODE == MAX_FLOAT && negative) atomicMin(as_unsigned.bits, bits);
  if (MODE == MIN_FLOAT && !negative) atomicMin(as_signed.number, int(bits));
  if (MODE == MIN_FLOAT && negative) atomicMax(as_unsigned.bits, bits);
}

void main() {
  const uint first = group_id().x * THREADS * ITEMS + thread_id();
  if (first >= args.count) return;

  // Each step is done for all items before the next, so that their loads overlap.
  // Past the end, a thread reads the last unit again and drops it.
  uint offsets[ITEMS][OPERANDS];
  int64_t positions[ITEMS][INDICES];
  UNROLL for (uint j = 0; j < ITEMS; ++j) {
    locate(args.strides, min(first + j * THREADS, args.count - 1), offsets[j]);
    UNROLL for (uint i = 0; i < INDICES; ++i) {
      positions[j][i] = load(Index(args.indexed[i].positions.address + offsets[j][2 + i]), 0);
    }
  }

  uint64_t places[ITEMS];
  bool valid[ITEMS];
  UNROLL for (uint j = 0; j < ITEMS; ++j) {
    places[j] = args.first_offset + offsets[j][TABLE];
    valid[j] = true;
    UNROLL for (uint i = 0; i < INDICES; ++i) {
      const int64_t size = args.indexed[i].size;
      int64_t position = positions[j][i];
      if (args.wraps != 0 && position < 0 && position >= -size) position += size;
      if (!in_bounds(args.bounds, position, size)) valid[j] = false;
      places[j] += uint64_t(position) * args.indexed[i].stride;
    }
  }

  uvec4 units[ITEMS];
  UNROLL for (uint j = 0; j < ITEMS; ++j) {
#if MODE == GATHER
    units[j] = uvec4(0);
    if (valid[j]) units[j] = load_bits(args.table + places[j], UNIT);
#elif MODE == LOCATE
    units[j] = uvec4(unpackUint2x32(valid[j] ? places[j] >> args.element_shift : ~0ul), 0, 0);
#else
    units[j] = load_bits(args.values + offsets[j][VALUES], UNIT);
#endif
  }

  UNROLL for (uint j = 0; j < ITEMS; ++j) {
    if (first + j * THREADS < args.count) {
#if MODE == GATHER || MODE == LOCATE
      store_bits(args.values + offsets[j][VALUES], UNIT, units[j]);
#elif MODE == SCATTER
      if (valid[j]) store_bits(args.table + places[j], UNIT, units[j]);
#elif MODE == ADD_INTEGER
      if (valid[j]) add_integer(args.table + places[j], units[j]);
#elif MODE == MAX_FLOAT || MODE == MIN_FLOAT
      if (valid[j]) keep_extreme(args.table + places[j], units[j].x);
#else
      if (valid[j]) add_float(args.table + places[j], units[j]);
#endif
    }
  }
}
