// One pass of a merge sort of rows. What it sorts are items: an element's bits, made to order as an unsigned
// number, above its position. No two items are equal, so the sort is stable.
//
// With WAYS = 1, a group sorts TILE items in shared memory: a piece of a long row, or several short rows.
// Otherwise WAYS sorted runs become one, and an item's place is the count of smaller ones. A thread owns an item and
// counts in memory; or with TILED, a group owns TILE places of two runs' result, and merges in shared memory.
// Each pass keeps only the first `kept` items of a run. SIZE is an element's, and the LAST pass writes the results.
#define Key uint64_t
#include "lib/offset.glsl"
#include "sort/key.glsl"

DEFINE_LAYOUT(Layout, RANK, 3)
#define VALUES 0
#define INDICES 1
#define SOURCE 2

struct Arguments {
  uint64_t source;
  uint64_t values;
  uint64_t indices;
  uint64_t items_in;
  uint64_t items_out;
  Ordering ordering;
  uint run_bits;  // The logarithm of `run_length`, rounded down.
  Offset rows;
  Offset count_in;  // Of a row.
  Offset count_out;
  Offset kept;
  Divisor run_length;
  Divisor per_row;  // Runs when WAYS is 1, tiles with TILED, and items otherwise.
  Offset steps[3];  // The strides along a row.
  Layout row_starts;
};
KERNEL_ARGUMENTS(Arguments);

#if ITEM_SIZE == 16
#define Item u64vec2
Item make_item(uint64_t key, Offset position) { return Item(key, position); }
Offset position_of(Item item) { return Offset(item.y); }
// With `||` and `&&` this would branch, and NVIDIA's code for a tile would take five times as long.
bool precedes(Item a, Item b) { return mix(a.x < b.x, Offset(a.y) < Offset(b.y), a.x == b.x); }
#else
#define Item uint64_t
const uint POSITION_BITS = WIDE != 0 && SIZE <= 2 ? 48 : 32;
Item make_item(uint64_t key, Offset position) { return key << POSITION_BITS | position; }
Offset position_of(Item item) { return Offset(item & (1ul << POSITION_BITS) - 1); }
bool precedes(Item a, Item b) { return a < b; }
#endif
layout(buffer_reference, std430, buffer_reference_align = ITEM_SIZE) buffer Stored { Item item; };

Stored item_at(uint64_t items, uint64_t index) { return Stored(items + index * ITEM_SIZE); }

uvec4 load_element(Offset row_start, Offset position) {
  return load_bits(args.source + (uint64_t(position) * args.steps[SOURCE] + row_start) * SIZE, SIZE);
}

void emit(Offset row, Offset run, Offset place, Item item) {
  const Offset index = run * args.kept + place;
  if (place >= args.kept || index >= args.count_out) return;
#if LAST
  Offset starts[3];
  locate(args.row_starts, row, starts);
  const Offset position = position_of(item);
  store_bits(args.values + (uint64_t(index) * args.steps[VALUES] + starts[VALUES]) * SIZE, SIZE,
             load_element(starts[SOURCE], position));
  store_bits(args.indices + (uint64_t(index) * args.steps[INDICES] + starts[INDICES]) * 8, 8,
             uvec4(unpackUint2x32(uint64_t(position)), 0, 0));
#else
  item_at(args.items_out, uint64_t(row) * args.count_out + index).item = item;
#endif
}

#if WAYS == 1

shared Item tile[TILE];

// A run's length is a power of two here. Returns the row of a slot in the tile.
Offset find_slot(uint slot, out Offset run, out Offset place) {
  Offset row = group_index() * (TILE >> args.run_bits) + (slot >> args.run_bits);
  run = split(row, args.per_row);
  place = slot & (args.run_length.value - 1);
  return row;
}

// Spreads every octet's items, and those of neighbouring octets, over the banks.
#define at_slot(slot) tile[(slot) ^ ((slot) >> 4 & 7) ^ ((slot) >> 3 & 14)]

// Compares eight items, whose slots differ in the three bits from `top` down. Those with the bit `falling` descend.
void compare_octet(uint octet, int top, uint falling) {
  const int low = max(top - 2, 0);
  const uint first = octet >> low << low + 3 | octet & (1u << low) - 1;
  Item items[8];
  UNROLL for (uint i = 0; i < 8; ++i)
    items[i] = at_slot(first | i << low);
  UNROLL for (int level = 2; level >= 0; --level) {
    if (level > top) continue;
    UNROLL for (uint pair = 0; pair < 4; ++pair) {
      const uint i = 2 * pair - (pair & (1u << level) - 1), j = i | 1u << level;
      const Item a = items[i], b = items[j];
      const bool swaps = precedes(b, a) != (((first | i << low) & falling) != 0);
      items[i] = swaps ? b : a;
      items[j] = swaps ? a : b;
    }
  }
  UNROLL for (uint i = 0; i < 8; ++i)
    at_slot(first | i << low) = items[i];
}

void main() {
  UNROLL_ON_GPU for (uint i = 0; i < TILE / THREADS; ++i) {
    const uint slot = i * THREADS + thread_id();
    Offset run, place, starts[3];
    const Offset row = find_slot(slot, run, place);
    const Offset position = run * TILE + place;
    // Padding has the largest key and a position past the end, so it stays behind every element.
    uint64_t key = ~0ul;
    if (row < args.rows && position < args.count_in) {
      locate(args.row_starts, row, starts);
      key = key_of(packUint2x32(load_element(starts[SOURCE], position).xy), args.ordering);
    }
    at_slot(slot) = make_item(key, position);
  }

  // Batcher's bitonic network, three levels to a trip through shared memory.
  for (int bits = 1; bits <= args.run_bits; ++bits) {
    for (int top = bits - 1; top >= 0; top -= 3) {
      barrier();
      for (uint octet = thread_id(); octet < TILE / 8; octet += THREADS) {
        compare_octet(octet, top, bits < args.run_bits ? 1u << bits : 0);
      }
    }
  }
  barrier();

  UNROLL_ON_GPU for (uint i = 0; i < TILE / THREADS; ++i) {
    const uint slot = i * THREADS + thread_id();
    Offset run, place;
    const Offset row = find_slot(slot, run, place);
    if (row < args.rows) emit(row, run, place, at_slot(slot));
  }
}

#elif TILED

shared Item tile[TILE];

// How many of the first `places[i]` items of the result come from the first run (Odeh and others' merge path, 2012).
// Half of the group probes for each at once, as a chain of loads from memory would take longer than the merge.
void cut(uint64_t first, Offset first_length, Offset second_length, Offset places[2], out Offset taken[2]) {
  const uint LANES = THREADS / 2, LANE_BITS = findMSB(LANES);
  const bool upper = thread_id() >= LANES;
  UNROLL for (uint i = 0; i < 2; ++i)
    taken[i] = places[i] - min(places[i], second_length);
  for (int shift = int(args.run_bits / LANE_BITS * LANE_BITS); shift >= 0; shift -= int(LANE_BITS)) {
    const Offset place = upper ? places[1] : places[0], limit = min(place, first_length);
    const uint64_t next = (upper ? taken[1] : taken[0]) + (uint64_t(thread_id() % LANES) << shift);
    // Clamped, as lavapipe makes loads once more after the loop has ended.
    const Offset probe = Offset(min(next, uint64_t(limit)));
    const Item mine = item_at(first, min(probe - 1, first_length - 1)).item;
    const Item other = item_at(first, min(first_length + place - probe, first_length + second_length - 1)).item;
    tile[thread_id()] = make_item(0, Offset(next <= limit && precedes(mine, other)));
    barrier();
    UNROLL for (uint i = 0; i < 2; ++i) {
      uint lane = 0;
      UNROLL for (uint step = LANES / 2; step > 0; step /= 2)
        lane += step * uint(position_of(tile[i * LANES + lane + step]));
      taken[i] += Offset(lane) << shift;
    }
    barrier();
  }
}

void main() {
  Offset row = group_index();
  const Offset index = split(row, args.per_row), tiles = ceil_div(args.kept, TILE);
  const Offset run = index / tiles, start = run * 2 * args.run_length.value;
  const Offset first_length = min(args.run_length.value, args.count_in - start);
  const Offset second_length = min(args.run_length.value, args.count_in - start - first_length);
  // The last pair of runs may have fewer tiles. A surplus group repeats its last item.
  const Offset total = first_length + second_length;
  const Offset begin = min(index % tiles * TILE, total - 1), end = min(begin + TILE, total);
  const uint64_t items = args.items_in + (uint64_t(row) * args.count_in + start) * ITEM_SIZE;
  Offset taken[2];
  cut(items, first_length, second_length, Offset[](begin, end), taken);

  const uint count = uint(end - begin), middle = uint(taken[1] - taken[0]);
  const uint STEPS = TILE / THREADS;
  Item own[STEPS];
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    const uint slot = min(i * THREADS + thread_id(), count - 1);
    own[i] = item_at(items, slot < middle ? taken[0] + slot : first_length + begin - taken[0] + (slot - middle)).item;
  }
  UNROLL for (uint i = 0; i < STEPS; ++i)
    tile[i * THREADS + thread_id()] = own[i];
  barrier();

  // A thread finds its own cut in the tile, and merges STEPS items from there.
  const uint place = min(thread_id() * STEPS, count);
  uint left = place - min(place, count - middle);
  UNROLL_ON_GPU for (uint step = TILE; step > 0; step /= 2) {
    const uint next = left + step;
    if (next <= min(place, middle) && precedes(tile[next - 1], tile[middle + place - next])) left = next;
  }
  uint right = middle + place - left;
  Item a = tile[min(left, TILE - 1)], b = tile[min(right, TILE - 1)];
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    const bool from_left = right >= count || (left < middle && precedes(a, b));
    own[i] = from_left ? a : b;
    left += uint(from_left);
    right += uint(!from_left);
    const Item following = tile[min(from_left ? left : right, TILE - 1)];
    a = from_left ? following : a;
    b = from_left ? b : following;
  }

  // Through the tile again, so that neighbouring threads write neighbouring items. The XOR spreads them over its banks.
  barrier();
  UNROLL for (uint i = 0; i < STEPS; ++i)
    tile[thread_id() * STEPS + i ^ thread_id() / 2 % STEPS] = own[i];
  barrier();
  UNROLL for (uint i = 0; i < STEPS; ++i) {
    const uint slot = i * THREADS + thread_id();
    if (slot < count) emit(row, run, begin + slot, tile[slot ^ slot / STEPS / 2 % STEPS]);
  }
}

#else

void main() {
  Offset row = group_index() * THREADS + thread_id();
  const Offset index = split(row, args.per_row);
  if (row >= args.rows) return;
  const uint64_t items = args.items_in + uint64_t(row) * args.count_in * ITEM_SIZE;
  const Item item = item_at(items, index).item;
  Offset run = index;
  Offset place = split(run, args.run_length);

  // The searches of the other runs go in step, so that their loads overlap.
  Offset cursors[WAYS], ends[WAYS];
  UNROLL for (uint way = 1; way < WAYS; ++way) {
    cursors[way] = Offset(min(uint64_t(run ^ way) * args.run_length.value, uint64_t(args.count_in)));
    ends[way] = min(cursors[way] + args.run_length.value, args.count_in);
    place -= cursors[way];
  }
  for (Offset step = Offset(1) << args.run_bits; step > 0; step /= 2) {
    UNROLL for (uint way = 1; way < WAYS; ++way) {
      const Offset next = cursors[way] + step;
      const Item other = item_at(items, min(next, ends[way]) - 1).item;
      if (next <= ends[way] && precedes(other, item)) cursors[way] = next;
    }
  }
  UNROLL for (uint way = 1; way < WAYS; ++way)
    place += cursors[way];
  emit(row, run / WAYS, place, item);
}

#endif
