// Half of a pass of a stable radix sort of rows, by one byte of the keys: its digit. The grid is (tiles, rows), and a
// thread owns ITEMS elements of SIZE bytes. A group counts the digits in its tile. Once the counts are summed along the
// tiles, with MOVES it puts the tile in order in shared memory, and writes each digit's run to its place.
//
// The count of the lowest byte also notes in `differing` which bits differ between keys. Any later byte without such a
// bit is passed over, so small numbers sort in few passes whatever their dtype.
#if SIZE == 8
#define Key uint64_t
#else
#define Key uint
#endif
#include "sort/key.glsl"

struct Arguments {
  uint64_t source, values, indices, spare_values, spare_positions, counts, differing;
  Ordering ordering;
  uint row_length, tiles, byte;
  uint unused;
};
KERNEL_ARGUMENTS(Arguments);

const uint DIGITS = 256;
const uint TILE = THREADS * ITEMS;

// The addresses of a row. Positions have four bytes until the last pass.
struct Row {
  uint64_t elements, positions;
};

Row row_of(uint64_t elements, uint64_t positions, uint position_size) {
  const uint64_t first = uint64_t(group_id().y) * args.row_length;
  return Row(elements + first * SIZE, positions + first * position_size);
}

// Passes alternate between the results and the spare memory, so that the last one writes the results.
Row row_before(uint passes) {
  return passes % 2 == 0 ? row_of(args.values, args.indices, 8) : row_of(args.spare_values, args.spare_positions, 4);
}

// How many of the bytes from `byte` on take a pass.
uint passes_from(uint byte) {
  const uvec2 differing = Bytes8(args.differing).bits;
  uint passes = 0;
  UNROLL for (uint i = 0; i < SIZE; ++i)
    passes += uint(i >= byte && (i == 0 || bitfieldExtract(differing[i / 4], int(i % 4 * 8), 8) != 0));
  return passes;
}

// Where this pass finds the elements. The first has no positions to read.
Row source_row() { return args.byte == 0 ? row_of(args.source, args.indices, 8) : row_before(passes_from(args.byte)); }

bool is_passed_over() { return args.byte != 0 && passes_from(args.byte) == passes_from(args.byte + 1); }

// Past the end of the row, this is its last.
uint position_of(uint slot) { return min(group_id().x * TILE + slot, args.row_length - 1); }
uint tile_length() { return min(args.row_length - group_id().x * TILE, TILE); }

Key load_element(Row row, uint position) {
  return Key(packUint2x32(load_bits(row.elements + uint64_t(position) * SIZE, SIZE).xy));
}

uint digit_of(Key element) { return uint(key_of(element, args.ordering) >> 8 * args.byte) % DIGITS; }

Bytes4 count_of(uint tile, uint digit) {
  return Bytes4(args.counts + ((uint64_t(group_id().y) * args.tiles + tile) * DIGITS + digit) * 4);
}

#if !MOVES

shared uint counters[DIGITS];
shared uint differing_words[2];

void note_differing(Key elements[ITEMS], Row row) {
  const Key first = key_of(load_element(row, 0), args.ordering);
  Key differences = 0;
  UNROLL for (uint i = 0; i < ITEMS; ++i)
    differences |= key_of(elements[i], args.ordering) ^ first;
  const uvec2 words = subgroupOr(unpackUint2x32(uint64_t(differences)));
  UNROLL for (uint i = 0; i < (SIZE + 3) / 4; ++i) {
    if (subgroupElect()) atomicOr(differing_words[i], words[i]);
  }
  barrier();
  if (4 * thread_id() >= SIZE) return;
  Bytes4 word = Bytes4(args.differing + 4 * thread_id());
  atomicOr(word.bits, differing_words[thread_id()]);
}

void main() {
  if (is_passed_over()) return;
  const Row row = source_row();
  Key elements[ITEMS];
  UNROLL for (uint i = 0; i < ITEMS; ++i)
    elements[i] = load_element(row, position_of(i * THREADS + thread_id()));
  for (uint digit = thread_id(); digit < DIGITS; digit += THREADS) counters[digit] = 0;
  if (thread_id() < 2) differing_words[thread_id()] = 0;
  barrier();
  UNROLL for (uint i = 0; i < ITEMS; ++i) {
    if (i * THREADS + thread_id() < tile_length()) atomicAdd(counters[digit_of(elements[i])], 1u);
  }
  if (SIZE > 1 && args.byte == 0) note_differing(elements, row);
  barrier();
  UNROLL for (uint i = 0; i < DIGITS; i += THREADS) {
    Bytes4 count = count_of(group_id().x, i + thread_id());
    count.bits = counters[i + thread_id()];
  }
}

#else

const uint SUBGROUPS = THREADS / SUBGROUP_SIZE;

// First how many of each digit a subgroup has, and then the slot where those go.
shared uint counters[SUBGROUPS][DIGITS];
// What takes an element from its slot in the ordered tile to its place in the row.
shared uint shifts[DIGITS];
shared uvec2 subgroup_sums[SUBGROUPS];
shared Key tile[TILE];

// A subgroup owns consecutive elements, and goes through them in order, which makes the sort stable.
uint own_slot(uint i) { return (gl_SubgroupID * ITEMS + i) * SUBGROUP_SIZE + gl_SubgroupInvocationID; }

// How many earlier elements of the subgroup have this digit.
uint rank_in_subgroup(uint digit) {
  uvec4 peers = subgroupBallot(true);
  UNROLL for (uint bit = 1; bit < DIGITS; bit *= 2) {
    const bool is_set = (digit & bit) != 0;
    peers &= subgroupBallot(is_set) ^ (is_set ? 0u : ~0u);
  }
  const uint earlier = counters[gl_SubgroupID][digit], lane = subgroupBallotExclusiveBitCount(peers);
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
  if (lane == 0) counters[gl_SubgroupID][digit] = earlier + subgroupBallotBitCount(peers);
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
  return earlier + lane;
}

// The sum of the earlier threads' values.
uvec2 sum_before(uvec2 value) {
  uvec2 sum = subgroupExclusiveAdd(value);
  if (gl_SubgroupInvocationID == SUBGROUP_SIZE - 1) subgroup_sums[gl_SubgroupID] = sum + value;
  barrier();
  UNROLL for (uint i = 0; i + 1 < SUBGROUPS; ++i)
    sum += i < gl_SubgroupID ? subgroup_sums[i] : uvec2(0);
  return sum;
}

// Finds where each digit starts: x in the tile, and y in the row. A thread owns consecutive digits.
void place_digits() {
  const uint OWNED = DIGITS / THREADS, first = thread_id() * OWNED;
  uint in_row[OWNED], in_earlier_tiles[OWNED];
  uvec2 total = uvec2(0);
  UNROLL for (uint i = 0; i < OWNED; ++i) {
    in_row[i] = count_of(args.tiles - 1, first + i).bits;
    in_earlier_tiles[i] = count_of(max(group_id().x, 1) - 1, first + i).bits * uint(group_id().x > 0);
  }
  barrier();
  UNROLL for (uint i = 0; i < OWNED; ++i) {
    total.y += in_row[i];
    UNROLL_ON_GPU for (uint subgroup = 0; subgroup < SUBGROUPS; ++subgroup)
      total.x += counters[subgroup][first + i];
  }
  uvec2 start = sum_before(total);
  UNROLL for (uint i = 0; i < OWNED; ++i) {
    shifts[first + i] = start.y + in_earlier_tiles[i] - start.x;
    start.y += in_row[i];
    UNROLL_ON_GPU for (uint subgroup = 0; subgroup < SUBGROUPS; ++subgroup) {
      const uint count = counters[subgroup][first + i];
      counters[subgroup][first + i] = start.x;
      start.x += count;
    }
  }
  barrier();
}

void main() {
  if (is_passed_over()) return;
  const uint passes = passes_from(args.byte);
  const Row from = source_row(), to = row_before(passes - 1);

  Key elements[ITEMS];
  UNROLL for (uint i = 0; i < ITEMS; ++i)
    elements[i] = load_element(from, position_of(own_slot(i)));
  UNROLL_ON_GPU for (uint i = 0; i < DIGITS; i += SUBGROUP_SIZE)
    counters[gl_SubgroupID][i + gl_SubgroupInvocationID] = 0;
  barrier();

  // Padding has the largest digit, so it stays behind every element.
  uint digits[ITEMS], slots[ITEMS], positions[ITEMS];
  UNROLL for (uint i = 0; i < ITEMS; ++i) {
    digits[i] = own_slot(i) < tile_length() ? digit_of(elements[i]) : DIGITS - 1;
    slots[i] = rank_in_subgroup(digits[i]);
  }
  place_digits();
  UNROLL for (uint i = 0; i < ITEMS; ++i) {
    slots[i] += counters[gl_SubgroupID][digits[i]];
    tile[slots[i]] = elements[i];
    positions[i] = position_of(own_slot(i));
    if (args.byte != 0) positions[i] = load_bits(from.positions + uint64_t(positions[i]) * 4, 4).x;
  }
  barrier();

  uint places[ITEMS];
  UNROLL for (uint i = 0; i < ITEMS; ++i) {
    const uint slot = i * THREADS + thread_id();
    const Key element = tile[slot];
    places[i] = shifts[digit_of(element)] + slot;
    if (slot < tile_length())
      store_bits(to.elements + uint64_t(places[i]) * SIZE, SIZE, uvec4(unpackUint2x32(uint64_t(element)), 0, 0));
  }

  barrier();
  UNROLL for (uint i = 0; i < ITEMS; ++i)
    tile[slots[i]] = positions[i];
  barrier();
  UNROLL for (uint i = 0; i < ITEMS; ++i) {
    const uint slot = i * THREADS + thread_id();
    const uvec4 position = uvec4(uint(tile[slot]), 0, 0, 0);
    if (slot < tile_length() && passes == 1) store_bits(to.positions + uint64_t(places[i]) * 8, 8, position);
    if (slot < tile_length() && passes > 1) store_bits(to.positions + uint64_t(places[i]) * 4, 4, position);
  }
}

#endif
