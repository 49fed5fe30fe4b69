// Reduces with the functions that reduce.cpp generates. `lanes` neighbouring threads read neighbouring memory,
// WIDTH elements each. The groups along y are slices: they share results, and leave states for reduce_merge.glsl.
//   INNER     memory runs along a reduced dimension, and `lanes` threads share one result. Otherwise it runs along
//             a kept one: a thread has WIDTH results, and shares them with the threads that are `lanes` apart.
//   RAGGED    rows begin or end within an access. The accesses stay aligned, and what lies outside is dropped.
//   REPEATSi  input i is the same throughout an access.
DEFINE_GROUP_REDUCE(reduce_group, State, combine)

const uint STATES = INNER != 0 ? 1 : WIDTH;
// Accesses to each input that a thread has in flight.
const uint BATCH = (WIDTH == 1 ? 8 : 4) / (INPUTS > 1 ? 2 : 1);

State states[STATES];
Offset origins[INPUTS + 1];  // The offsets of the thread's first result.

// How many elements lie between the first input's element at `offset` and the aligned access that holds it.
uint misalignment(Offset offset) {
  return RAGGED != 0 ? (uint(args.input0.address) / Input0Size + uint(offset)) % WIDTH : 0;
}

// One access to each input, still packed.
struct Item {
  uvec4 bits[INPUTS];
  Offset run;
  Offset first;  // The first element's place in its run. Before the run it wraps around.
};

#define FETCH(i)                                                                             \
  {                                                                                          \
    const Offset offset = origins[i] + offsets[i] + place * args.run_strides[i];             \
    const uint bytes = (REPEATS##i != 0 ? 1 : WIDTH) * Input##i##Size;                       \
    const uint64_t address = advance(args.input##i, offset).address;                         \
    item.bits[i] = load_bits(RAGGED != 0 ? address & ~uint64_t(bytes - 1) : address, bytes); \
  }

Item fetch(Offset index) {
  Item item;
  item.run = index;
  item.first = split(item.run, args.run_vectors) * (INNER != 0 ? WIDTH : 1);
  Offset offsets[INPUTS];
  locate(args.runs, item.run, offsets);
  Offset place = item.first;
#if INNER && RAGGED
  place = min(place, args.run_length - 1);
  item.first -= misalignment(origins[0] + offsets[0]);
#endif
  FOR_EACH_INPUT(FETCH);
  return item;
}

#define UNPACKED(i) unpack(args.input##i, item.bits[i], REPEATS##i != 0 ? 0 : j)
#define ELEMENT(i) (Input##i##Type == CommonType ? convert(Common, UNPACKED(i)) : narrow(Common, UNPACKED(i))),

void absorb(Item item) {
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    const Offset place = item.first + (INNER != 0 ? j : 0);
    if (INNER == 0 || RAGGED == 0 || place < args.run_length) {
      accumulate(states[j % STATES], FOR_EACH_INPUT(ELEMENT) item.run * args.run_length + place);
    }
  }
}

void absorb_all(Offset index, Offset stride) {
  for (; index + (BATCH - 1) * stride < args.items; index += BATCH * stride) {
    Item batch[BATCH];
    UNROLL for (uint i = 0; i < BATCH; ++i)
      batch[i] = fetch(index + i * stride);
    UNROLL for (uint i = 0; i < BATCH; ++i)
      absorb(batch[i]);
  }
  if (index >= args.items) return;
  Item rest[BATCH - 1];
  UNROLL for (uint i = 0; i < BATCH - 1; ++i)
    rest[i] = fetch(min(index + i * stride, args.items - 1));
  UNROLL for (uint i = 0; i < BATCH - 1; ++i) {
    if (index + i * stride < args.items) absorb(rest[i]);
  }
}

Offset position_of(Offset result) {
  Offset offsets[INPUTS + 1];
  locate(args.kept, min(result, args.results - 1), offsets);
  return offsets[INPUTS];
}

void emit(State s, Offset result) {
  if (result >= args.results) return;
  if (args.slices == 1) {
    finish(s, position_of(result));
  } else {
    partial_state(group_id().y, position_of(result)) = s;
  }
}

#if INNER

void main() {
  const uint lanes = args.lanes;
  const uint lane = thread_id() & (lanes - 1);
  const Offset result = group_index() * (THREADS >> findMSB(lanes)) + (thread_id() >> findMSB(lanes));
  locate(args.kept, min(result, args.results - 1), origins);
  states[0] = identity(origins[INPUTS]);
  if (result < args.results) absorb_all(group_id().y * lanes + lane, args.slices * lanes);
  const State s = reduce_group(states[0], lanes);
  if (lane == 0) emit(s, result);
}

#else

// Padded, so that neighbouring results lie in different banks.
shared State staged[WIDTH][THREADS + 4];

void main() {
  const uint thread = thread_id();
  const uint slice = group_id().y;
  const uint lanes = args.lanes;
  const uint sharers = THREADS >> findMSB(lanes);
  const uint sharer = thread >> findMSB(lanes);
  const uint columns = lanes * WIDTH;
  // Ragged slices take every `slices`-th row. Those are all misaligned alike, so a thread's results stay the same.
  const Offset first_result = group_index() * columns - misalignment(slice * args.run_strides[0]);
  const uint first_row = RAGGED != 0 ? slice + sharer * args.slices : slice * sharers + sharer;

  const Offset result = first_result + (thread & (lanes - 1)) * WIDTH;
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    states[j] = identity(position_of(result + j));
  if (SignedOffset(result) < SignedOffset(args.results)) {
    locate(args.kept, Offset(max(SignedOffset(result), SignedOffset(0))), origins);
    absorb_all(first_row, args.slices * sharers);
  }

  // Turned in shared memory, the states can be combined by all the threads, each taking one result at a time.
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    staged[j][thread] = states[j];
  barrier();
  const uint readers = max(THREADS >> findMSB(columns), 1);
  for (uint first = 0; first < columns; first += THREADS) {
    const uint column = first + (thread & (columns - 1));
    const uint reader = thread >> findMSB(columns);
    State s = staged[column % WIDTH][reader * lanes + column / WIDTH];
    for (uint row = reader + readers; row < sharers; row += readers) {
      s = combine(s, staged[column % WIDTH][row * lanes + column / WIDTH]);
    }
    s = reduce_group(s, columns, THREADS);
    if (reader == 0) emit(s, first_result + column);
  }
}

#endif
