// Reduces each row and then maps it, with the functions that rowwise_operator.glsl lists.
// `lanes` threads share a row. Each holds HELD accesses of WIDTH elements in registers, so that they are read once.
//   STRIDED  a row's elements are `inner` apart, and neighbouring threads have neighbouring rows.
//   RAGGED   rows begin or end within an access. The accesses stay aligned, and what lies outside is dropped.
//   STREAMS  the row is longer than what is held. The rest is read twice, the second time mostly from the cache.
//   SUMS_COLUMNS  the threads are `workers` that each take many rows, and also leave two sums for each column.
//   PASS     several groups, the `workers`, share a row. One pass leaves their states, and a second maps.
#define ONLY 0
#define REDUCES 1
#define MAPS 2

DEFINE_GROUP_REDUCE(reduce_group, State, combine)

// Accesses to each input that a thread has in flight, where they are not held.
const uint BATCH = HELD >= 8 && HAS_Y == 0 ? 4 : 2;

uint64_t origin;  // The offset of the row's first access.
uint shift;       // How many of that access's elements lie before the row.
Offset vectors;   // The row's accesses.

uint64_t offset_of(Offset vector) {
  return origin + (STRIDED != 0 ? uint64_t(vector) * args.inner.value : vector * WIDTH);
}

// One access to each input, still packed. Past the row's end it repeats the last.
struct Item {
  uvec4 x, y;
};

Item fetch(Offset vector) {
  const uint64_t offset = offset_of(min(vector, vectors - 1));
  return Item(load_bits(advance(args.x, offset).address, WIDTH * XSize),
              HAS_Y != 0 ? load_bits(advance(args.y, offset).address, WIDTH * YSize) : uvec4(0));
}

#define LOAD_COLUMNS(pointer, values)                                                                    \
  if (RAGGED == 0) {                                                                                     \
    load(pointer, min(first, args.columns - WIDTH), values);                                             \
  } else {                                                                                               \
    UNROLL for (uint j = 0; j < WIDTH; ++j) values[j] = load(pointer, min(first + j, args.columns - 1)); \
  }

// `first` is the first element's column. Before the row it wraps around.
void expand(Item item, Offset first, out Values values[WIDTH]) {
  WeightValue weights[WIDTH];
  BiasValue biases[WIDTH];
  if (HAS_WEIGHT != 0) LOAD_COLUMNS(args.weight, weights);
  if (HAS_BIAS != 0) LOAD_COLUMNS(args.bias, biases);
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    values[j] = Values(T(unpack(args.x, item.x, j)), T(unpack(args.y, item.y, j)),
                       HAS_WEIGHT != 0 ? T(weights[j]) : T(1), HAS_BIAS != 0 ? T(biases[j]) : T(0));
  }
}

void absorb(inout State s, Item item, Offset vector) {
  const Offset first = vector * WIDTH - shift;
  Values values[WIDTH];
  expand(item, first, values);
  if (RAGGED == 0 && STREAMS == 0 && vector >= vectors) return;
  // Where items are not held, a branch around the whole access would invite the compiler to delay its load.
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    if ((RAGGED == 0 && STREAMS == 0) || first + j < args.columns) accumulate(s, values[j]);
  }
}

void emit(State s, Item item, Offset vector) {
  const Offset first = vector * WIDTH - shift;
  Values values[WIDTH];
  expand(item, first, values);
  OutValue results[WIDTH];
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    results[j] = OutValue(map(s, values[j]));
  if (first <= args.columns - WIDTH) {
    store(args.result, offset_of(vector), results);
  } else if (RAGGED != 0) {
    UNROLL for (uint j = 0; j < WIDTH; ++j) {
      if (first + j < args.columns) store(args.result, offset_of(vector) + j, results[j]);
    }
  }
}

#if SUMS_COLUMNS

State begin_row(Offset row, uint lane, out Item items[HELD]) {
  row = min(row, args.rows - 1);
  origin = uint64_t(row) * args.columns;
  UNROLL for (uint i = 0; i < HELD; ++i)
    items[i] = fetch(lane + i * args.lanes);
  return identity(row);
}

void main() {
  const uint lanes = args.lanes;
  const uint lane = thread_id() & (lanes - 1);
  const uint worker = (group_id().x * THREADS + thread_id()) >> findMSB(lanes);
  shift = 0;
  vectors = args.columns / WIDTH;
  T weight_sums[HELD][WIDTH], bias_sums[HELD][WIDTH];
  UNROLL for (uint i = 0; i < HELD * WIDTH; ++i)
    weight_sums[i / WIDTH][i % WIDTH] = bias_sums[i / WIDTH][i % WIDTH] = 0;

  // The next row is on its way while this one is worked on.
  Item next[HELD];
  State next_state = begin_row(worker, lane, next);
  for (Offset done = 0; done < args.rows; done += args.workers) {
    const Offset row = done + worker;
    const Item held[HELD] = next;
    State s = next_state;
    next_state = begin_row(row + args.workers, lane, next);
    UNROLL for (uint i = 0; i < HELD; ++i)
      absorb(s, held[i], lane + i * lanes);
    s = reduce_group(s, lanes);
    if (row < args.rows) {
      s = prepare(s, row, lane == 0);
      origin = uint64_t(row) * args.columns;
      UNROLL for (uint i = 0; i < HELD; ++i) {
        emit(s, held[i], lane + i * lanes);
        Values values[WIDTH];
        expand(held[i], (lane + i * lanes) * WIDTH, values);
        UNROLL for (uint j = 0; j < WIDTH; ++j)
          add_to_column(s, values[j], weight_sums[i][j], bias_sums[i][j]);
      }
    }
  }

  UNROLL for (uint i = 0; i < HELD; ++i) {
    const uint column = (lane + i * lanes) * WIDTH;
    if (column >= args.columns) break;
    if (args.partials[0].address != 0) store(args.partials[0], worker * args.columns + column, weight_sums[i]);
    if (args.partials[1].address != 0) store(args.partials[1], worker * args.columns + column, bias_sums[i]);
  }
}

#else

layout(buffer_reference, std430, buffer_reference_align = CommonSize) buffer Partial { State state; };
#define partial_state(row, worker) \
  Partial(advance(args.partials[0], (uint64_t(row) * args.workers + (worker)) * STATE_SIZE).address).state

void main() {
  const uint rows_per_group = THREADS >> findMSB(args.lanes);
  const uint thread = thread_id();
  const uint own_lane = STRIDED != 0 ? thread >> findMSB(rows_per_group) : thread & (args.lanes - 1);
  const uint lane = PASS == ONLY ? own_lane : group_id().y * args.lanes + own_lane;
  const uint lanes = PASS == ONLY ? args.lanes : args.workers * args.lanes;
  const Offset own_row =
      group_index() * rows_per_group + (STRIDED != 0 ? thread & (rows_per_group - 1) : thread >> findMSB(args.lanes));
  const Offset row = min(own_row, args.rows - 1);

  Offset outer = row;
  const Offset inner = STRIDED != 0 ? split(outer, args.inner) : 0;
  origin = uint64_t(outer) * args.columns * (STRIDED != 0 ? args.inner.value : 1) + inner;
  shift = RAGGED != 0 ? uint(origin) % WIDTH : 0;
  origin -= shift;
  vectors = ceil_div(shift + args.columns, WIDTH);

  State s = identity(row);
  Item held[HELD];
  UNROLL for (uint i = 0; i < HELD; ++i)
    held[i] = fetch(lane + i * lanes);
  Item batch[BATCH];
  Offset next = lane + HELD * lanes;
#if PASS == MAPS
  for (uint worker = own_lane; worker < args.workers; worker += args.lanes) s = combine(s, partial_state(row, worker));
  while (next < vectors) next += BATCH * lanes;
#else
  UNROLL for (uint i = 0; i < HELD; ++i)
    absorb(s, held[i], lane + i * lanes);
  for (; STREAMS != 0 && next < vectors; next += BATCH * lanes) {
    UNROLL for (uint i = 0; i < BATCH; ++i)
      batch[i] = fetch(next + i * lanes);
    UNROLL for (uint i = 0; i < BATCH; ++i)
      absorb(s, batch[i], next + i * lanes);
  }
#endif

  s = STRIDED != 0 ? reduce_group(s, rows_per_group, THREADS) : reduce_group(s, args.lanes);
  if (own_row >= args.rows) return;
  if (PASS == REDUCES) {
    if (own_lane == 0) partial_state(row, group_id().y) = s;
    return;
  }
  s = prepare(s, row, lane == 0);

#if STREAMS
  // Backwards, since what was read last is likeliest to be in the cache.
  while (next > lane + HELD * lanes) {
    next -= BATCH * lanes;
    UNROLL for (uint i = 0; i < BATCH; ++i)
      batch[i] = fetch(next + i * lanes);
    UNROLL for (uint i = 0; i < BATCH; ++i)
      emit(s, batch[i], next + i * lanes);
  }
#endif
  UNROLL for (uint first = 0; first < HELD; first += BATCH) {
    if (HOLDS_Y == 0 && STREAMS != 0) {
      UNROLL for (uint i = first; i < first + BATCH; ++i)
        held[i].y = fetch(lane + i * lanes).y;
    }
    UNROLL for (uint i = first; i < first + BATCH; ++i)
      emit(s, held[i], lane + i * lanes);
  }
}

#endif
