// A correlation whose groups have so few channels that a product's tile would be nearly empty.
//
// A thread owns a column of WIDTH adjacent features, and reads DEPTH adjacent channels at once. Those are all of one
// group, and each channel meets each feature. In a DEPTHWISE correlation they are of as many groups, and meet in pairs.
//
// For the image, a thread owns one run; see runs.glsl. For the filter, it owns LINES lines of DEPTH channels, and sums
// every `slices`-th run into one slice of `partial_sums`, for the launcher to add up.
// With COLUMNS_INNERMOST, neighbouring threads take neighbouring columns, and otherwise neighbouring runs.
#if LARGE
#define Offset uint64_t
#else
#define Offset uint
#endif
#define OUTPUT_WIDTH WIDTH
#include "convolution/correlation.glsl"
#include "convolution/image_epilogue.glsl"

struct Arguments {
  Epilogue epilogue;
  Correlation correlation;
  Sum partial_sums;
  Divisor inner;     // How many threads lie along the innermost of the two axes.
  Divisor features;  // Of one group.
  uint all_features, channels;
  uint runs, lines, slices;
  uint pixels_along_axis;
};
KERNEL_ARGUMENTS(Arguments);

#define geometry args.correlation
#include "convolution/runs.glsl"

// How many of the DEPTH channels a feature meets, and which is the c-th of those for feature j.
const uint PARTNERS = DEPTHWISE != 0 ? 1 : DEPTH;
uint partner(uint c, uint j) { return DEPTHWISE != 0 ? j : c; }

uint channel_count() { return DEPTHWISE != 0 ? 1 : args.channels; }

// Where a thread's first feature is, or its first channel.
struct Column {
  uint group, within;
};

Column column_of(uint feature) {
  const uint within = DEPTHWISE != 0 ? 0 : split(feature, args.features);
  return Column(feature, within);
}

Offset offset_of(Operand operand, Column column) {
  return Offset(column.group) * operand.group_stride + Offset(column.within) * operand.channel_stride;
}

struct Values {
  SumValue at[max(WIDTH, DEPTH)];
};

Values load_values(Operand operand, Offset offset, bool exists, const uint count, const int in_vectors) {
  Values values;
  uvec4 bits = uvec4(0);
  if (in_vectors != 0 && exists) bits = load_bits(advance(operand.data, offset).address, count * DataSize);
  UNROLL for (uint j = 0; j < max(WIDTH, DEPTH); ++j) {
    values.at[j] = unpack(operand.data, bits, j);
    if (in_vectors == 0 && j < count && exists)
      values.at[j] = load(operand.data, offset + Offset(j) * operand.channel_stride);
  }
  return values;
}

Values load_channels(Window window, uint element, Column channels) {
  Offset offset;
  const bool exists = locate_element(window, element, offset);
  return load_values(geometry.source, offset + offset_of(geometry.source, channels), exists, DEPTH, SOURCE_IN_VECTORS);
}

#if RESULT_IS_IMAGE

SumValue sums[RUN][WIDTH];

// The launcher puts the filter's features side by side.
Values load_weights(Position tap, uint t, Column features, uint channel) {
  const Offset offset = tap_offset(tap, t) + offset_of(geometry.weights, Column(features.group, channel));
  return load_values(geometry.weights, offset + features.within, true, WIDTH, 1);
}

// Keeps in registers whichever is smaller: the line's weights, or the window.
void add_line(Window window, Position tap, Column features, uint channel) {
  const Column channels = Column(features.group, channel);
#if DEPTHWISE
  Values weights[SPAN];
  UNROLL for (uint t = 0; t < SPAN; ++t)
    weights[t] = load_weights(tap, t, features, 0);
  UNROLL for (uint element = 0; element < WINDOW; ++element) {
    const Values values = load_channels(window, element, channels);
    UNROLL for (uint k = 0; k < RUN * WIDTH; ++k) {
      const uint i = k / WIDTH, j = k % WIDTH, t = element - i * STEP;
      if (t < SPAN) sums[i][j] += values.at[j] * weights[t % SPAN].at[j];
    }
  }
#else
  Values values[WINDOW];
  UNROLL for (uint element = 0; element < WINDOW; ++element)
    values[element] = load_channels(window, element, channels);
  UNROLL for (uint term = 0; term < SPAN * DEPTH; ++term) {
    const uint t = term / DEPTH, c = term % DEPTH;
    const Values weights = load_weights(tap, t, features, channel + c);
    UNROLL for (uint k = 0; k < RUN * WIDTH; ++k)
      sums[k / WIDTH][k % WIDTH] += values[k / WIDTH * STEP + t].at[c] * weights.at[k % WIDTH];
  }
#endif
}

void store_features(Offset offset, ResultValue results[WIDTH]) {
  const Result image = Result(geometry.image.data.address);
#if IMAGE_IN_VECTORS
  store(image, offset, results);
#else
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    store(image, offset + Offset(j) * geometry.image.channel_stride, results[j]);
#endif
}

void compute(uint feature, uint run) {
  const Position first = first_pixel(run);
  const Column features = column_of(feature);
  UNROLL for (uint i = 0; i < RUN * WIDTH; ++i)
    sums[i / WIDTH][i % WIDTH] = SumValue(0);
  for (uint line = 0; line < args.lines; ++line) {
    const Position tap = first_tap(line);
    const Window window = window_of(first, tap, true);
    [[dont_unroll]] for (uint channel = 0; channel < channel_count(); channel += DEPTH)
      add_line(window, tap, features, channel);
  }
  // Nothing is stored until all the pixels are finished, so that they share the loads of a bias.
  // Past the end, a thread gives the epilogue the first pixel again, and drops the result.
  ResultValue results[RUN][WIDTH];
  UNROLL for (uint i = 0; i < RUN; ++i) {
    Position pixel = first;
    if (has_pixel(first, i)) pixel.at[AXIS] += i * spacing();
    Coordinates places[WIDTH];
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      places[j] = image_coordinates(pixel, feature + j);
    apply_epilogue(args.epilogue, sums[i], places, results[i]);
  }
  UNROLL for (uint i = 0; i < RUN; ++i) {
    if (has_pixel(first, i)) store_features(pixel_offset(first, i) + offset_of(geometry.image, features), results[i]);
  }
}

#else

void compute(uint feature, uint slice) {
  const uint chunks = ceil_div(channel_count(), DEPTH);
  const uint first_line = group_id().x / chunks * LINES;
  const Column features = column_of(feature), channels = Column(features.group, group_id().x % chunks * DEPTH);
  SumValue sums[LINES * SPAN * PARTNERS][WIDTH];
  UNROLL for (uint i = 0; i < LINES * SPAN * PARTNERS * WIDTH; ++i)
    sums[i / WIDTH][i % WIDTH] = SumValue(0);
  for (uint run = slice; run < args.runs; run += args.slices) {
    const Position first = first_pixel(run);
    Values gradients[RUN];
    UNROLL for (uint i = 0; i < RUN; ++i) {
      gradients[i] = load_values(geometry.image, pixel_offset(first, i) + offset_of(geometry.image, features),
                                 has_pixel(first, i), WIDTH, IMAGE_IN_VECTORS);
    }
    UNROLL for (uint line = 0; line < LINES; ++line) {
      const Window window = window_of(first, first_tap(first_line + line), first_line + line < args.lines);
      UNROLL for (uint element = 0; element < WINDOW; ++element) {
        const Values values = load_channels(window, element, channels);
        UNROLL for (uint t = 0; t < SPAN; ++t) {
          const uint i = (element - t) / STEP;
          // A missing pixel's gradient is zero, but what it meets may be infinite.
          if (element >= t && (element - t) % STEP == 0 && i < RUN && (i == 0 || has_pixel(first, i))) {
            UNROLL for (uint k = 0; k < PARTNERS * WIDTH; ++k) {
              const uint c = k / WIDTH, j = k % WIDTH;
              sums[(line * SPAN + t) * PARTNERS + c][j] += values.at[partner(c, j)] * gradients[i % RUN].at[j];
            }
          }
        }
      }
    }
  }
  UNROLL for (uint i = 0; i < LINES * SPAN * PARTNERS; ++i) {
    const uint line = first_line + i / PARTNERS / SPAN, inner = AXIS == 0 ? 1 : geometry.taps[0].value;
    const uint tap = (line / inner * SPAN + i / PARTNERS % SPAN) * inner + line % inner;
    const uint64_t row = (uint64_t(slice) * channel_count() + channels.within + i % PARTNERS) * args.lines * SPAN + tap;
    if (line < args.lines) store(args.partial_sums, row * args.all_features + feature, sums[i]);
  }
}

#endif

// Groups that take other lines of the same runs are neighbours, and so find them in the cache.
void main() {
  uint outer = (RESULT_IS_IMAGE != 0 ? group_id().x : group_id().y) * THREADS + thread_id();
  const uint inner = split(outer, args.inner);
  const uint feature = (COLUMNS_INNERMOST != 0 ? inner : outer) * WIDTH;
  const uint slice = COLUMNS_INNERMOST != 0 ? outer : inner;
  if (feature < args.all_features && slice < args.slices) compute(feature, slice);
}
