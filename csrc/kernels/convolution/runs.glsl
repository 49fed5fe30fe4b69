// Lets a thread take a run of RUN pixels along AXIS and a line of SPAN taps along it at once, and load what those meet
// in the source only once. So `geometry` counts runs and lines, not pixels and taps. Where SPAN is more than one, the
// dilation is 1 or -1 and the stride is STEP. Otherwise there is nothing to share, STEP is one, and the runs
// interleave. It follows the kernel's arguments, which have `pixels_along_axis`.

const uint WINDOW = (RUN - 1) * STEP + SPAN;

// From one pixel of a run to the next.
uint spacing() { return SPAN > 1 ? 1 : geometry.pixels[AXIS].value; }

Position first_pixel(uint run) {
  Position pixel = pixel_position(geometry, run);
  if (SPAN > 1) pixel.at[AXIS] *= RUN;
  return pixel;
}

bool has_pixel(Position first, uint i) { return first.at[AXIS] + i * spacing() < args.pixels_along_axis; }

Offset pixel_offset(Position first, uint i) {
  return offset_of(geometry.image, first) + Offset(i * spacing()) * geometry.image.strides[AXIS];
}

// The tap that meets the source first.
Position first_tap(uint line) {
  Position tap = tap_position(geometry, line);
  tap.at[AXIS] = tap.at[AXIS] * SPAN + (geometry.dilation[AXIS] < 0 ? SPAN - 1 : 0);
  return tap;
}

Offset tap_offset(Position first, uint t) {
  first.at[AXIS] += t * geometry.dilation[AXIS];
  return offset_of(geometry.weights, first);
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

// False if the element is padding.
bool locate_element(Window window, uint element, out Offset offset) {
  const uint further = SPAN > 1 ? element : element * spacing() * geometry.stride[AXIS];
  offset = window.offset + Offset(further) * geometry.source.strides[AXIS];
  return all(bvec2(window.exists, window.first + further < geometry.source_sizes[AXIS]));
}
