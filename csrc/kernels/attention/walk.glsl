// Which tiles a block of rows visits. MASK says what `place.mask` points to, and mirrors masks.h:
#define NO_MASK 0
#define SPANS 1      // Those of mask_spans.glsl, for a mask of numbers.
#define SEQUENCES 2  // Their count, then for each the first query and how many, and the same for the keys.
#define BLOCKS 3     // A `Flex`: lists of the blocks that are not hidden.

// Where a tile of scores lies among all of them.
struct Place {
  uint batch;
  uint head;
  uint row;
  uint column;
  uint end;  // The walk is over when `column` has come to this.
  uint64_t mask;
#if MASK == BLOCKS
  bool partial;  // Whether `is_visible` has a say in this tile.
  // The next tile, its block's end and place in the lists, and the block after that.
  uint next, next_end, entry, later;
  uint partial_entries, entries;
#endif
};

uvec2 as_query_and_key(uvec2 position) { return TRANSPOSED != 0 ? position.yx : position; }

// The grid is (blocks of one round and their slices, heads of all batches, ROUNDS).
uint own_batch(uint heads) { return group_id().y / heads; }
uint own_head(uint heads) { return group_id().y % heads; }

// `find_block` comes first. It says which block of rows the group has, or returns false if none.
#if MASK == SEQUENCES

// Positions count from the start of the group's sequence, so that it reads nothing of any other.
uint first_query, query_count, first_key, key_count;

uint enter_sequence(uint64_t sequences, uint number) {
  const uvec4 span = load_bits(sequences + 16 * uint64_t(number + 1), 16);
  query_count = min(span.y, problem.queries - min(span.x, problem.queries));
  key_count = min(span.w, problem.keys - min(span.z, problem.keys));
  first_query = min(span.x, problem.queries - 1);
  first_key = min(span.z, problem.keys - 1);
  return as_query_and_key(uvec2(first_query, first_key)).x / BLOCK + number;  // Its first block.
}

// The grid has one spare block for each sequence.
bool find_block(uint64_t sequences, out uint block) {
  const uint wanted = group_id().x / SLICES;
  uint number = 0;
  for (uint left = load_bits(sequences, 4).x; left > 1; left -= left / 2) {
    if (enter_sequence(sequences, number + left / 2) <= wanted) number += left / 2;
  }
  block = wanted - enter_sequence(sequences, number);
  return block < ceil_div(as_query_and_key(uvec2(query_count, key_count)).x, BLOCK);
}

#else

const uint first_query = 0, first_key = 0;
#define query_count problem.queries
#define key_count problem.keys

bool find_block(uint64_t mask, out uint block) {
  const uint blocks = ceil_div(as_query_and_key(uvec2(query_count, key_count)).x, BLOCK);
  block = group_id().z * ceil_div(blocks, ROUNDS) + group_id().x / SLICES;
  return ROUNDS == 1 || block < blocks;
}

#endif

uvec2 rows_and_columns() { return as_query_and_key(uvec2(query_count, key_count)); }

Matrix rows_from(Matrix matrix, uint first) {
  matrix.data = address_of(matrix, first, 0);
  return matrix;
}

// One head of an operand that has a row for each query, or for each key.
Matrix query_rows(Operand operand, uint batch, uint head, uint columns) {
  return rows_from(matrix_of(operand, batch, head, query_count, columns), first_query);
}
Matrix key_rows(Operand operand, uint batch, uint head, uint columns) {
  return rows_from(matrix_of(operand, batch, head, key_count, columns), first_key);
}

#if MASK == BLOCKS

// Lists of blocks of columns, one for each block of rows. Batches and heads may share theirs.
struct BlockLists {
  Int32 counts, blocks;
  uint batches, heads, rows, capacity;
};

// Mirrors masks.cpp. What the generated functions capture follows it.
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Flex {
  BlockLists partial_blocks, full_blocks;
  Float32 row_extras;  // The largest scores, which the forward pass writes, or the gradient of `logsumexp`.
  Bounds bounds;
  uint block_rows, block_columns;
};
const uint FLEX_BYTES = 96;

uint64_t list_of(Place place, BlockLists lists) {
  const uint row = min(place.row / Flex(place.mask).block_rows, lists.rows - 1);
  return (uint64_t(place.batch % lists.batches) * lists.heads + place.head % lists.heads) * lists.rows + row;
}

uint entries_in(Place place, BlockLists lists) {
  return min(uint(load(lists.counts, list_of(place, lists))), lists.capacity);
}

// Partial blocks come first. After the last entry, this is the end.
uint first_column_of(Place place, uint entry) {
  if (entry >= place.entries) return place.end;
  Flex flex = Flex(place.mask);
  const bool partial = entry < place.partial_entries;
  const BlockLists lists = partial ? flex.partial_blocks : flex.full_blocks;
  const uint position = partial ? entry : entry - place.partial_entries;
  const uint block = uint(load(lists.blocks, list_of(place, lists) * lists.capacity + position));
  if (block <= (place.end - 1) / flex.block_columns) return block * flex.block_columns;
  report_failure(flex.bounds);
  return place.end;
}

void enter_block(inout Place place, uint entry) {
  place.entry = entry;
  place.next = place.later;
  place.next_end = place.next + min(Flex(place.mask).block_columns, place.end - place.next);
  place.later = first_column_of(place, entry + 1);
}

uint next_column(Place place) { return place.next; }

void take_next_tile(inout Place place) {
  place.column = place.next;
  place.partial = place.entry < place.partial_entries;
  place.next += TILE;
  if (place.next >= place.next_end) enter_block(place, place.entry + 1);
}

Place first_tile(uint batch, uint head, uint row, uint64_t mask) {
  Place place = Place(batch, head, row, 0, rows_and_columns().y, mask, false, 0, 0, 0, 0, 0, 0);
  place.partial_entries = entries_in(place, Flex(mask).partial_blocks);
  place.entries = place.partial_entries + entries_in(place, Flex(mask).full_blocks);
  place.later = first_column_of(place, 0);
  enter_block(place, 0);
  take_next_tile(place);
  return place;
}

#else

#include "attention/mask_spans.glsl"

uint next_column(Place place) { return place.column + TILE; }
void take_next_tile(inout Place place) { place.column += TILE; }

Place first_tile(uint batch, uint head, uint row, uint64_t mask) {
  const uvec2 sizes = rows_and_columns();
  uvec2 visible = uvec2(0, sizes.y);
#if MASK == SPANS
  visible = visible.yx;
  for (uint band = row / BAND; band * BAND < min(row + BLOCK, sizes.x); ++band) {
    const uvec2 span = span_of(mask, problem.bias, problem.heads, sizes.x, batch, head, band).first_and_end;
    visible = uvec2(min(visible.x, span.x), max(visible.y, span.y));
  }
#endif
  if (CAUSAL != 0 && TRANSPOSED != 0) visible.x = max(visible.x, row);
  if (CAUSAL != 0 && TRANSPOSED == 0) visible.y = min(visible.y, row + BLOCK);
  return Place(batch, head, row, visible.x / TILE * TILE, visible.y, mask);
}

#endif
