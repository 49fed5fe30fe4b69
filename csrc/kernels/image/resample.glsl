// Resamples two axes, called rows and columns, by the tables of axis_map.cpp.
//
// A thread owns COLUMNS adjacent target columns of CHANNELS channels, and walks down a few target rows. It resamples
// each source row once, keeps the last ROW_WINDOW of them in registers, and loads the next while it works.
//
// COLUMN_WINDOW is 0 where the table lists the taps, and ROW_WINDOW is 0 where rows stay as they are.
// VECTORIZED: a thread's channels are adjacent in both tensors. ADJACENT: the source's columns are.
// PICKS: every target is a copy of one source, and nothing is computed.
#include "lib/layout.glsl"

#if WeightType == FLOAT64
bool is_tap(double weight) { return unpackDouble2x32(weight).y != 0x80000000u; }
#else
bool is_tap(float weight) { return floatBitsToUint(weight) != 0x80000000u; }
#endif

#if PICKS
#define Value SourceValue
#define ZERO convert(Source, 0)
#define accumulate(sum, weight, x) sum = x
#elif SourceKind == KIND_SIGNED || SourceKind == KIND_BOOL
#define Value SourceValue
#define ZERO Value(0)
#define accumulate(sum, weight, x) sum += x
#else
#define Value WeightValue
#define ZERO Value(0)
#define accumulate(sum, weight, x) sum = fma(weight, Value(x), sum)
#endif

const uint COLUMN_TAPS = max(COLUMN_WINDOW, 1);
const uint ROW_TAPS = max(ROW_WINDOW, 1);
const uint CHANNELS_PER_LOAD = VECTORIZED != 0 ? CHANNELS : 1;
const uint LOADS = CHANNELS / CHANNELS_PER_LOAD;

// The consecutive sources of one target. `following` is the first source that later targets need and this one lacks.
#define DEFINE_WINDOW(Window, TAPS) \
  struct Window {                   \
    uint first;                     \
    uint following;                 \
    WeightValue weights[TAPS];      \
  };                                \
  layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Window##s { Window at[]; };
DEFINE_WINDOW(ColumnWindow, COLUMN_TAPS)
DEFINE_WINDOW(RowWindow, ROW_TAPS)

struct Term {
  WeightValue weight;
  uint source;
};
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Lists { uvec2 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer Terms { Term at[]; };

DEFINE_LAYOUT(Layout, 4, 2)

struct Axis {
  uint size;  // In the target.
  uint target_stride;
  uint source_stride;
};

struct Arguments {
  Target target;
  Source source;
  uint64_t column_table;
  uint64_t row_table;
  Axis channels;
  Axis columns;
  Axis rows;
  // How many threads lie along each, innermost first. Channels come either first or last.
  Divisor inner_channel_threads;
  Divisor column_threads;
  Divisor row_threads;
  Divisor outer_channel_threads;
  uint rows_per_thread;
  uint count;
  Layout batch;
};
KERNEL_ARGUMENTS(Arguments);

#define COLUMN_STRIDE (ADJACENT != 0 ? 1 : args.columns.source_stride)

// The thread's channels.
uint source_offsets[LOADS];
uint target_offsets[LOADS];
bool owned[LOADS];

// The last source rows, resampled along the columns, oldest first.
Value held[ROW_TAPS][CHANNELS][COLUMNS];

uvec4 fetch(Source p) { return load_bits(p.address, CHANNELS_PER_LOAD * SourceSize); }
SourceValue channel_of(uvec4 bits[LOADS], uint c) {
  return unpack(args.source, bits[c / CHANNELS_PER_LOAD], c % CHANNELS_PER_LOAD);
}

#if COLUMN_WINDOW

ColumnWindow windows[COLUMNS];
// Still packed, because converting them would wait for the loads.
uvec4 fetched[COLUMNS][COLUMN_TAPS][LOADS];

void select_columns(uint first) {
  UNROLL for (uint x = 0; x < COLUMNS; ++x)
    windows[x] = ColumnWindows(args.column_table).at[first + x];
}

void fetch_row(uint row) {
  UNROLL for (uint x = 0; x < COLUMNS; ++x) UNROLL
    for (uint i = 0; i < LOADS; ++i) {
      const Source p =
          advance(args.source, source_offsets[i] + row * args.rows.source_stride + windows[x].first * COLUMN_STRIDE);
      UNROLL for (uint tap = 0; tap < COLUMN_TAPS; ++tap)
        fetched[x][tap][i] = fetch(advance(p, tap * COLUMN_STRIDE));
    }
}

void add_fetched_row(inout Value sums[CHANNELS][COLUMNS]) {
  UNROLL for (uint x = 0; x < COLUMNS; ++x) UNROLL
    for (uint tap = 0; tap < COLUMN_TAPS; ++tap) {
      const WeightValue weight = windows[x].weights[tap];
      if (PICKS != 0 || is_tap(weight)) {
        UNROLL for (uint c = 0; c < CHANNELS; ++c)
          accumulate(sums[c][x], weight, channel_of(fetched[x][tap], c));
      }
    }
}

#else

uvec2 list;
uint row_offset;

void select_columns(uint first) { list = Lists(args.column_table).at[first]; }

void fetch_row(uint row) { row_offset = row * args.rows.source_stride; }

void add_fetched_row(inout Value sums[CHANNELS][COLUMNS]) {
  for (uint t = list.x; t < list.y; ++t) {
    const Term term = Terms(args.column_table).at[t];
    uvec4 bits[LOADS];
    UNROLL for (uint i = 0; i < LOADS; ++i) {
      bits[i] = fetch(advance(args.source, source_offsets[i] + row_offset + term.source * COLUMN_STRIDE));
    }
    UNROLL for (uint c = 0; c < CHANNELS; ++c)
      accumulate(sums[c][0], term.weight, channel_of(bits, c));
  }
}

#endif

RowWindow row_window(uint row) {
#if ROW_WINDOW
  return RowWindows(args.row_table).at[row];
#else
  return RowWindow(row, row + 1, WeightValue[](1));
#endif
}

void clear(out Value sums[CHANNELS][COLUMNS]) {
  UNROLL for (uint c = 0; c < CHANNELS; ++c) UNROLL
    for (uint x = 0; x < COLUMNS; ++x) sums[c][x] = ZERO;
}

TargetValue finish(Value sum) {
#if !PICKS && TargetType == UINT8
  return int(clamp(floor(sum + 0.5), 0, 255));
#else
  return sum;
#endif
}

void store_row(uint row, RowWindow window) {
  Value sums[CHANNELS][COLUMNS];
  clear(sums);
  UNROLL for (uint tap = 0; tap < ROW_TAPS; ++tap) {
    if (PICKS != 0 || is_tap(window.weights[tap])) {
      UNROLL for (uint c = 0; c < CHANNELS; ++c) UNROLL
        for (uint x = 0; x < COLUMNS; ++x) accumulate(sums[c][x], window.weights[tap], held[tap][c][x]);
    }
  }
  UNROLL for (uint i = 0; i < LOADS; ++i) {
    TargetValue run[CHANNELS_PER_LOAD * COLUMNS];
    UNROLL for (uint j = 0; j < run.length(); ++j)
      run[j] = finish(sums[i + j / COLUMNS][j % COLUMNS]);
    if (i == 0 || owned[i]) store(args.target, target_offsets[i] + row * args.rows.target_stride, run);
  }
}

void main() {
  uint index = group_id().x * THREADS + thread_id();
  if (index >= args.count) return;
  uint first_channel = split(index, args.inner_channel_threads);
  const uint column = split(index, args.column_threads) * COLUMNS;
  const uint begin = split(index, args.row_threads) * args.rows_per_thread;
  const uint end = min(begin + args.rows_per_thread, args.rows.size);
  first_channel += split(index, args.outer_channel_threads);
  uint batch[2];
  locate(args.batch, index, batch);

  // Channels that are loaded one by one lie far apart, so that neighbouring threads touch neighbouring ones.
  const uint channel_step = args.inner_channel_threads.value * args.outer_channel_threads.value;
  UNROLL for (uint i = 0; i < LOADS; ++i) {
    const uint channel = first_channel * CHANNELS_PER_LOAD + i * channel_step;
    owned[i] = channel < args.channels.size;
    target_offsets[i] = batch[0] + channel * args.channels.target_stride + column * args.columns.target_stride;
    source_offsets[i] = batch[1] + (owned[i] ? channel : first_channel) * args.channels.source_stride;
  }
  select_columns(column);

  uint source_row = row_window(begin).first;
  uint first_held = source_row - ROW_TAPS;
  fetch_row(source_row);
  for (uint row = begin; row < end; ++row) {
    const RowWindow window = row_window(row);
    // A step backwards wraps around, and so replaces the whole window too.
    for (uint missing = min(window.first - first_held, ROW_TAPS); missing > 0; --missing) {
      UNROLL for (uint tap = 0; tap + 1 < ROW_TAPS; ++tap)
        held[tap] = held[tap + 1];
      clear(held[ROW_TAPS - 1]);
      add_fetched_row(held[ROW_TAPS - 1]);
      source_row = missing > 1 ? source_row + 1 : window.following;
      if (missing > 1 || row + 1 < end) fetch_row(source_row);
    }
    first_held = window.first;
    store_row(row, window);
  }
}
