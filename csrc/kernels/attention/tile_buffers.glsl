// How the tiles of cooperative.glsl reach shared memory. `tile_rows(slot, row, column)` is a matrix for `multiply`, and
// `tile_columns(sum, row, j)` the subgroup's matrix j of the slice, for `accumulate`.

// In vectors of eight elements. One of padding keeps the rows of a matrix in different banks.
const uint ROW_VECTORS = DEPTH / 8;
const uint PITCH = ROW_VECTORS + 1;
const uint TILE_VECTORS = TILE * ROW_VECTORS;
const uint FETCHES = (TILE_VECTORS + THREADS - 1) / THREADS;
const uint SLOTS = FRUGAL != 0 ? HELD : 2;

shared uvec4 tiles[STAGES * SLOTS * TILE * PITCH];
uint stage = 0;

uint tile_index(const uint slot, uint row, uint column) {
  return ((stage * SLOTS + slot) * TILE + row) * PITCH + column / 8;
}

// The row and the column of the thread's vector i.
uvec2 fetch_position(uint i) {
  if (THREADS % ROW_VECTORS == 0) {
    return uvec2(thread_id() / ROW_VECTORS + i * (THREADS / ROW_VECTORS), thread_id() % ROW_VECTORS * 8);
  }
  const uint index = i * THREADS + thread_id();
  return uvec2(index / ROW_VECTORS, index % ROW_VECTORS * 8);
}

bool in_tile(uvec2 at) { return TILE_VECTORS % THREADS == 0 || at.x < TILE; }

uvec4 fetched[2][FETCHES];

void fetch_one(const uint slot, Matrix matrix, uint first) {
  UNROLL for (uint i = 0; i < FETCHES; ++i) {
    const uvec2 at = fetch_position(i);
    const bool inside = in_tile(at) && first + at.x < matrix.rows && at.y < matrix.columns;
    fetched[slot][i] = bits_if(inside, address_of(matrix, first + at.x, at.y), 8);
  }
}

void commit_one(const uint slot) {
  UNROLL for (uint i = 0; i < FETCHES; ++i) {
    const uvec2 at = fetch_position(i);
    if (in_tile(at)) tiles[tile_index(slot, at.x, at.y)] = fetched[slot][i];
  }
}

#if FRUGAL

// A tile is read when it is needed, and the device hides the wait behind its other groups. What `accumulate` takes is
// stored transposed, since AMD's and Intel's threads would otherwise gather its matrices an element at a time.
const uint PAIRS = TILE / 2;
const uint PAIRS_PITCH = PAIRS + 4;
shared uint transposes[SUMS * SLICE * PAIRS_PITCH];

Matrix streamed[2];
uint first_streamed;

void fetch(Matrix a, Matrix b, uint first) {
  streamed[0] = a;
  streamed[1] = b;
  first_streamed = first;
}

void commit_transposed(const uint sum, Matrix matrix) {
  UNROLL for (uint first = 0; first < PAIRS * SLICE / 8; first += THREADS) {
    const uint i = first + thread_id();
    if (PAIRS * SLICE / 8 % THREADS != 0 && i >= PAIRS * SLICE / 8) continue;
    const uint pair = i % PAIRS, column = i / PAIRS * 8;
    const uvec4 low = bits_at(matrix, first_streamed + 2 * pair, slice_begin() + column, 8);
    const uvec4 high = bits_at(matrix, first_streamed + 2 * pair + 1, slice_begin() + column, 8);
    UNROLL for (uint j = 0; j < 4; ++j) {
      const uint index = (sum * SLICE + column + 2 * j) * PAIRS_PITCH + pair;
      transposes[index] = low[j] & 0xffffu | high[j] << 16;
      transposes[index + PAIRS_PITCH] = low[j] >> 16 | high[j] & 0xffff0000u;
    }
  }
}

void commit() {
  barrier();
  UNROLL for (uint slot = 0; slot < HELD; ++slot) {
    fetch_one(slot, streamed[slot], first_streamed);
    commit_one(slot);
  }
  UNROLL for (uint sum = 0; sum < SUMS; ++sum)
    commit_transposed(sum, streamed[SUMMED_SLOT(sum)]);
  barrier();
}

TileMatrix tile_columns(const uint sum, uint row, uint j) {
  TileMatrix matrix;
  const uint column = (j * PARTS + part()) * WIDTH;
  coopMatLoad(matrix, transposes, (sum * SLICE + column) * PAIRS_PITCH + row / 2, PAIRS_PITCH, BY_COLUMNS);
  return matrix;
}

#else

// A tile waits in registers while the one before is multiplied. Then it takes one of STAGES buffers.
void fetch(Matrix a, Matrix b, uint first) {
  fetch_one(0, a, first);
  fetch_one(1, b, first);
}

void commit() {
  if (STAGES == 1) barrier();
  stage = STAGES - 1 - stage;
  commit_one(0);
  commit_one(1);
  barrier();
}

TileMatrix tile_columns(const uint sum, uint row, uint j) {
  TileMatrix matrix;
  const uint index = tile_index(SUMMED_SLOT(sum), row, j * PARTS * WIDTH) + (slice_begin() + part() * WIDTH) / 8;
  coopMatLoad(matrix, tiles, index, PITCH, BY_ROWS);
  return matrix;
}

#endif

TileMatrix tile_rows(const uint slot, uint row, uint column) {
  TileMatrix matrix;
  coopMatLoad(matrix, tiles, tile_index(slot, row, column), PITCH, BY_COLUMNS);
  return matrix;
}
