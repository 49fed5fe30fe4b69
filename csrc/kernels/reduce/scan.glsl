// Running totals along rows, with the IDENTITY and COMBINE that scan.cpp defines.
// A long row is cut into chunks. `lanes` threads walk one chunk of one row, a piece, taking WIDTH elements each at a
// time. The accesses are aligned even where the row is not, and what lies outside it is dropped.
//   TOTALS   leaves only each piece's total in `carries`. Scanned in turn, those are where the next pieces start.
//   STRIDED  a row's elements are `inner` apart, and neighbouring threads have neighbouring rows.
//   CHOOSES  COMBINE chooses one of two values, whose index goes along with it.
//   MULTIPLIES  the total is a product, whose exponents go from pass to pass in the place of indices.
//   FRUGAL   a thread has few registers for such large states.
#include "lib/group.glsl"
#include "lib/offset.glsl"

#define T CommonValue

struct Arguments {
  Input values;
  Index indices;
  Common results;
  Index result_indices;
  Carry carries;
  Index carry_indices;
  uint chunk_vectors, lanes;
  Offset pieces, columns;
  Divisor inner, chunks;
};
KERNEL_ARGUMENTS(Arguments);

// Accesses that a thread has in flight.
#if TRANSCENDENTAL && CommonKind == KIND_COMPLEX
const uint BATCH = 1;
#else
const uint BATCH = (WIDTH == 1 ? 8 : WIDTH == 8 ? 2 : 4) / (FRUGAL != 0 ? 2 : 1);
#endif

#include "reduce/scan_state.glsl"

shared State exchanged[THREADS];

// The state of the thread whose id differs by the bit `mask`.
State exchange(State s, uint mask) {
#if SUBGROUP_SIZE
  if (mask < SUBGROUP_SIZE) return shuffle_xor(s, mask);
#endif
  barrier();
  exchanged[thread_id()] = s;
  barrier();
  return exchanged[thread_id() ^ mask];
}

// Turns each lane's total into that of all the lanes, and gives the total of the lanes before it.
void scan_lanes(inout State totals[BATCH], out State prefixes[BATCH], uint lanes) {
  UNROLL for (uint i = 0; i < BATCH; ++i)
    prefixes[i] = identity();
  for (uint mask = 1; mask < lanes; mask *= 2) {
    const bool later = (thread_id() & mask) != 0;
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      const State other = exchange(totals[i], mask);
      if (later) prefixes[i] = combine(other, prefixes[i]);
      totals[i] = combine(later ? other : totals[i], later ? totals[i] : other);
    }
  }
}

uint64_t origin;  // The offset of the row's first access.
uint shift;       // How many of that access's elements lie before the row.
Offset end;       // The access after the piece's last.

uint64_t offset_of(Offset vector) {
  return origin + (STRIDED != 0 ? uint64_t(vector) * args.inner.value : vector * WIDTH);
}

// The running totals within one access.
void fetch(Offset vector, out State states[WIDTH]) {
  const uint64_t offset = offset_of(min(vector, end - 1));
  InputValue values[WIDTH];
  load(args.values, offset, values);
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    const Offset column = vector * WIDTH + j - shift;
    const T value = InputType == CommonType ? convert(Common, values[j]) : narrow(Common, values[j]);
    State s =
        INDEXED && args.indices.address != 0 ? restored(value, load(args.indices, offset + j)) : element(value, column);
    if (column >= args.columns || vector >= end) s = identity();
    states[j] = j == 0 ? s : combine(states[max(j, 1) - 1], s);
  }
}

void emit(Offset vector, State before, State states[WIDTH]) {
  T values[WIDTH];
  int64_t indices[WIDTH];
  const bool indexed = CHOOSES != 0 || (INDEXED && args.result_indices.address != 0);
  UNROLL for (uint j = 0; j < WIDTH; ++j) {
    const State s = combine(before, states[j]);
    values[j] = indexed ? kept_value(s) : result(s);
    indices[j] = kept_index(s);
  }
  const Offset first = vector * WIDTH - shift;
  if (first < args.columns && first + WIDTH <= args.columns) {
    store(args.results, offset_of(vector), values);
    if (indexed) store(args.result_indices, offset_of(vector), indices);
  } else if (WIDTH > 1) {
    UNROLL for (uint j = 0; j < WIDTH; ++j) {
      if (first + j >= args.columns) continue;
      store(args.results, offset_of(vector) + j, values[j]);
      if (indexed) store(args.result_indices, offset_of(vector) + j, indices[j]);
    }
  }
}

void main() {
  const uint lanes = STRIDED != 0 ? 1 : args.lanes;
  const uint lane = thread_id() & (lanes - 1);
  const Offset own_piece = group_index() * (THREADS >> findMSB(lanes)) + (thread_id() >> findMSB(lanes));
  const Offset piece = min(own_piece, args.pieces - 1);
  Offset outer = piece;
  const Offset inner = split(outer, args.inner);
  const Offset chunk = split(outer, args.chunks);
  origin = uint64_t(outer) * args.columns * args.inner.value + inner;
  shift = uint(origin) % WIDTH;
  origin -= shift;
  const Offset begin = chunk * args.chunk_vectors;
  end = min(begin + args.chunk_vectors, ceil_div(shift + args.columns, WIDTH));

  State carry = identity();
  if (TOTALS == 0 && chunk > 0) {
    const Offset previous = piece - args.inner.value;
    carry = restored(load(args.carries, previous), INDEXED ? load(args.carry_indices, previous) : 0);
  }
  for (uint done = 0; done < args.chunk_vectors; done += BATCH * lanes) {
    const Offset first = begin + done + lane;
    State states[BATCH][WIDTH], totals[BATCH], prefixes[BATCH];
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      fetch(first + i * lanes, states[i]);
      totals[i] = states[i][WIDTH - 1];
    }
    scan_lanes(totals, prefixes, lanes);
    UNROLL for (uint i = 0; i < BATCH; ++i) {
      const Offset vector = first + i * lanes;
      if (TOTALS == 0 && own_piece == piece && vector < end) emit(vector, combine(carry, prefixes[i]), states[i]);
      carry = combine(carry, totals[i]);
    }
  }
  if (TOTALS != 0 && own_piece == piece && lane == 0) {
    store(args.carries, piece, kept_value(carry));
    if (INDEXED) store(args.carry_indices, piece, kept_index(carry));
  }
}
