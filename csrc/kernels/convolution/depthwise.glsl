// A correlation whose groups each have one channel and one feature. A thread owns WIDTH adjacent groups.
//
// It takes a run of RUN pixels along AXIS and a line of SPAN taps along it at once, and loads what those meet in the
// source only once. So `geometry` counts runs and lines, not pixels and taps. Where SPAN is more than one, the dilation
// is 1 or -1 and the stride is STEP. Otherwise there is nothing to share, STEP is one, and the runs interleave.
//
// For the image, a thread owns one run. For the filter, it owns LINES lines, and sums every `slices`-th run into one
// slice of `partial_sums`, for the launcher to add up.
// With GROUPS_INNERMOST, neighbouring threads take neighbouring groups, and otherwise neighbouring runs.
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
  Divisor inner;  // How many threads lie along the innermost of the two axes.
  uint groups, runs, lines, slices;
  uint pixels_along_axis;
};
KERNEL_ARGUMENTS(Arguments);

#define geometry args.correlation

void load_groups(Operand operand, uint group, Offset offset, bool exists, out SumValue values[WIDTH]) {
  uvec4 bits = uvec4(0);
  if (exists)
    bits = load_bits(advance(operand.data, offset + Offset(group) * operand.group_stride).address, WIDTH * DataSize);
  UNROLL for (uint j = 0; j < WIDTH; ++j)
    values[j] = unpack(operand.data, bits, j);
}

const uint WINDOW = (RUN - 1) * STEP + SPAN;

// From one pixel of a run to the next.
uint spacing() { return SPAN > 1 ? 1 : geometry.pixels[AXIS].value; }

Position first_pixel(uint run) {
  Position pixel = pixel_position(geometry, run);
  if (SPAN > 1) pixel.at[AXIS] *= RUN;
  return pixel;
}

bool has_pixel(Position first, uint i) { return first.at[AXIS] + i * spacing() < args.pixels_along_axis; }

// The tap that meets the source first.
Position first_tap(uint line) {
  Position tap = tap_position(geometry, line);
  tap.at[AXIS] = tap.at[AXIS] * SPAN + (geometry.dilation[AXIS] < 0 ? SPAN - 1 : 0);
  return tap;
}

// What a run and a line meet in the source. Pixel i and tap t meet element i * STEP + t.
struct Window {
  Offset offset;
  uint first;
  bool exists;
};

Window window_of(Position pixel, Position tap, bool exists) {
  Window window = Window(Offset(pixel.outer) * geometry.source.outer_stride, 0, exists);
  UNROLL for (uint dim = 0; dim < DIMS; ++dim) {
    const int at =
        int(pixel.at[dim] * geometry.stride[dim]) + geometry.origin[dim] + int(tap.at[dim]) * geometry.dilation[dim];
    window.offset += Offset(at) * geometry.source.strides[dim];
    if (dim == AXIS) window.first = at;
    if (dim != AXIS) window.exists = all(bvec2(window.exists, uint(at) < geometry.source_sizes[dim]));
  }
  return window;
}

void load_element(Window window, uint group, uint element, out SumValue values[WIDTH]) {
  const uint further = SPAN > 1 ? element : element * spacing() * geometry.stride[AXIS];
  load_groups(geometry.source, group, window.offset + Offset(further) * geometry.source.strides[AXIS],
              all(bvec2(window.exists, window.first + further < geometry.source_sizes[AXIS])), values);
}

#if RESULT_IS_IMAGE

void compute(uint group, uint run) {
  const Position first = first_pixel(run);
  SumValue sums[RUN][WIDTH];
  UNROLL for (uint i = 0; i < RUN * WIDTH; ++i)
    sums[i / WIDTH][i % WIDTH] = SumValue(0);
  for (uint line = 0; line < args.lines; ++line) {
    Position tap = first_tap(line);
    const Window window = window_of(first, tap, true);
    SumValue weights[SPAN][WIDTH];
    UNROLL for (uint t = 0; t < SPAN; ++t) {
      load_groups(geometry.weights, group, offset_of(geometry.weights, tap), true, weights[t]);
      tap.at[AXIS] += geometry.dilation[AXIS];
    }
    UNROLL for (uint element = 0; element < WINDOW; ++element) {
      SumValue values[WIDTH];
      load_element(window, group, element, values);
      UNROLL for (uint k = 0; k < RUN * WIDTH; ++k) {
        const uint i = k / WIDTH, j = k % WIDTH, t = element - i * STEP;
        if (t < SPAN) sums[i][j] += values[j] * weights[t % SPAN][j];
      }
    }
  }
  // Nothing is stored until all the pixels are finished, so that they share the loads of a bias.
  // Past the end, a thread gives the epilogue the first pixel again, and drops the result.
  ResultValue results[RUN][WIDTH];
  UNROLL for (uint i = 0; i < RUN; ++i) {
    Position pixel = first;
    if (has_pixel(first, i)) pixel.at[AXIS] += i * spacing();
    Coordinates places[WIDTH];
    UNROLL for (uint j = 0; j < WIDTH; ++j)
      places[j] = image_coordinates(pixel, group + j);
    apply_epilogue(args.epilogue, sums[i], places, results[i]);
  }
  const Offset offset = offset_of(geometry.image, first) + Offset(group) * geometry.image.group_stride;
  UNROLL for (uint i = 0; i < RUN; ++i) {
    const Offset further = Offset(i * spacing()) * geometry.image.strides[AXIS];
    if (has_pixel(first, i)) store(Result(geometry.image.data.address), offset + further, results[i]);
  }
}

#else

void compute(uint group, uint slice) {
  const uint first_line = group_id().x * LINES;
  SumValue sums[LINES * SPAN][WIDTH];
  UNROLL for (uint i = 0; i < LINES * SPAN * WIDTH; ++i)
    sums[i / WIDTH][i % WIDTH] = SumValue(0);
  for (uint run = slice; run < args.runs; run += args.slices) {
    const Position first = first_pixel(run);
    SumValue gradients[RUN][WIDTH];
    UNROLL for (uint i = 0; i < RUN; ++i) {
      const Offset further = Offset(i * spacing()) * geometry.image.strides[AXIS];
      load_groups(geometry.image, group, offset_of(geometry.image, first) + further, has_pixel(first, i), gradients[i]);
    }
    UNROLL for (uint line = 0; line < LINES; ++line) {
      const Window window = window_of(first, first_tap(first_line + line), first_line + line < args.lines);
      UNROLL for (uint element = 0; element < WINDOW; ++element) {
        SumValue values[WIDTH];
        load_element(window, group, element, values);
        UNROLL for (uint k = 0; k < RUN * WIDTH; ++k) {
          const uint i = k / WIDTH, j = k % WIDTH, t = element - i * STEP;
          // A missing pixel's gradient is zero, but what it meets may be infinite.
          if (t < SPAN && (i == 0 || has_pixel(first, i)))
            sums[line * SPAN + t % SPAN][j] += values[j] * gradients[i][j];
        }
      }
    }
  }
  UNROLL for (uint i = 0; i < LINES * SPAN; ++i) {
    const uint line = first_line + i / SPAN, inner = AXIS == 0 ? 1 : geometry.taps[0].value;
    const uint tap = (line / inner * SPAN + i % SPAN) * inner + line % inner;
    const uint64_t row = uint64_t(slice) * args.lines * SPAN + tap;
    if (line < args.lines) store(args.partial_sums, row * args.groups + group, sums[i]);
  }
}

#endif

// Groups that take other lines of the same runs are neighbours, and so find them in the cache.
void main() {
  uint outer = (RESULT_IS_IMAGE != 0 ? group_id().x : group_id().y) * THREADS + thread_id();
  const uint inner = split(outer, args.inner);
  const uint group = (GROUPS_INNERMOST != 0 ? inner : outer) * WIDTH;
  const uint slice = GROUPS_INNERMOST != 0 ? outer : inner;
  if (group < args.groups && slice < args.slices) compute(group, slice);
}
