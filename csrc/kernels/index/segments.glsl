// Combines each segment of entries that go to one place of the table. A thread owns WIDTH columns of one segment.
//
// So that a long segment is not one thread's work, CARRY passes come first. The pass of level L finds the total of
// every aligned chunk of 2^(L * CHUNK_BITS) entries, as far as it continues a segment that began before the chunk.
// That total takes the slot of the chunk's first part, which nobody else needs.
#include "lib/offset.glsl"

// COMBINE is one of:
#define REPLACE 0
#define SUM 1
#define PRODUCT 2
#define MEAN 3
#define MAXIMUM 4
#define MINIMUM 5

#define T DataValue
#define TABLE 0
#define VALUES 1
DEFINE_LAYOUT(EntryLayout, ENTRY_RANK, 1)
DEFINE_LAYOUT(ColumnLayout, COLUMN_RANK, 2)

struct Arguments {
  Data table;
  Data values;
  Total totals;
  Place places;
  Order order;
  Offset entries;
  uint levels;  // How many have their totals already.
  uint include_self;
  Divisor columns;  // In units of WIDTH.
  EntryLayout entry_strides;
  ColumnLayout column_strides;
};
KERNEL_ARGUMENTS(Arguments);

#if COMBINE == PRODUCT && DataKind >= KIND_FLOAT

#include "lib/running_product.glsl"
#define State Product
#define combine multiply
#define state_of factor
#define result(s) value_of(s, DataType == FLOAT64 || DataType == COMPLEX128 ? DOUBLE_UNDERFLOW : FLOAT_UNDERFLOW)

// A state takes the room of three totals.
const uint ALIGNMENT = TotalSize < 8 ? 4 : 8;
layout(buffer_reference, std430, buffer_reference_align = ALIGNMENT) buffer StoredState { State state; };
#define stored_state(slot) StoredState(advance(args.totals, 3 * (slot)).address).state

void load_states(uint64_t slot, out State states[WIDTH]) {
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    states[j] = stored_state(slot + j);
}
void store_states(uint64_t slot, State states[WIDTH]) {
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    stored_state(slot + j) = states[j];
}

#else

#define State T
#define state_of(x) x
#define result(s) s
#define load_states(slot, states) load(args.totals, slot, states)
#define store_states(slot, states) store(args.totals, slot, states)

T combine(T a, T b) {
#if COMBINE == PRODUCT
  return mul(a, b);
#elif COMBINE == MAXIMUM || COMBINE == MINIMUM
#if DataKind == KIND_FLOAT
  if (isnan(a)) return a;
#endif
  return (COMBINE == MAXIMUM ? a >= b : a <= b) ? a : b;
#elif COMBINE == REPLACE
  return b;
#else
  return add(a, b);
#endif
}

#endif

void load_elements(Data elements, uint64_t offset, out State states[WIDTH]) {
  T xs[WIDTH];
  load(elements, offset, xs);
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    states[j] = state_of(xs[j]);
}

T mean(T sum, Offset count) {
#if DataKind == KIND_COMPLEX
  return T(sum.re / real(convert(Data, count)), sum.im / real(convert(Data, count)));
#elif DataKind == KIND_FLOAT
  return sum / T(count);
#else
  const T wrapped = narrow(Data, sum);
  return wrapped >= T(0) ? wrapped / T(count) : ~(~wrapped / T(count));  // Rounds down.
#endif
}

// Doubles its step and then halves it, so that the usual short segment costs one or two loads.
Offset segment_end(Offset start, Offset limit, PlaceValue place) {
  Offset end = start + 1, step = 1;
  for (; end + step <= limit && load(args.places, end + step - 1) == place; step *= 2) end += step;
  for (step /= 2; step > 0; step /= 2) {
    if (end + step <= limit && load(args.places, end + step - 1) == place) end += step;
  }
  return end;
}

Offset column, column_offsets[2];

uint64_t slot(Offset entry) { return (uint64_t(entry >> CHUNK_BITS) * args.columns.value + column) * WIDTH; }

// Reads the chunk of a level that starts at `entry`, and moves past it. A chunk of level zero is one entry.
void take(inout Offset entry, uint level, out State xs[WIDTH]) {
  if (level == 0) {
    Offset offsets[1];
    locate(args.entry_strides, Offset(load(args.order, entry)), offsets);
    load_elements(args.values, offsets[0] + column_offsets[VALUES], xs);
  } else {
    load_states(slot(entry), xs);
  }
  entry += Offset(1) << level * CHUNK_BITS;
}

void main() {
  const uint shift = CARRY != 0 ? (args.levels + 1) * CHUNK_BITS : 0;
  Offset start = group_index() * THREADS + thread_id();
  column = split(start, args.columns);
  if (start > (args.entries - 1) >> shift) return;
  start <<= shift;
  const PlaceValue place = load(args.places, start);
  const bool continues = start > 0 && load(args.places, start - 1) == place;
  if (place < 0 || continues != (CARRY != 0)) return;

  locate(args.column_strides, column, column_offsets);
  const Offset end =
      segment_end(start, CARRY != 0 ? min(start + (Offset(1) << shift), args.entries) : args.entries, place);
  Offset entry = COMBINE == REPLACE ? end - 1 : start;
  State totals[WIDTH], xs[WIDTH];
  take(entry, CARRY != 0 ? args.levels : 0, totals);
  const Data target = advance(args.table, uint64_t(place) + column_offsets[TABLE]);
  if (CARRY == 0 && args.include_self != 0) {
    load_elements(target, 0, xs);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      totals[j] = combine(xs[j], totals[j]);
  }
  while (entry < end) {
    take(entry, min(uint(findLSB(uint(entry))) / CHUNK_BITS, args.levels), xs);
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      totals[j] = combine(totals[j], xs[j]);
  }

#if CARRY
  store_states(slot(start), totals);
#else
  T results[WIDTH];
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    results[j] = result(totals[j]);
    if (COMBINE == MEAN) results[j] = mean(results[j], end - start + args.include_self);
  }
  store(target, 0, results);
#endif
}
