// The geometry of the sum that correlation.h describes, in DIMS dimensions. `Offset` is the type of an element offset.
#include "lib/layout.glsl"

struct Operand {
  Data data;
  uint group_stride, outer_stride, channel_stride;
  uint strides[DIMS];
};

struct Correlation {
  Operand source, weights, image;
  Divisor pixels[DIMS];
  Divisor taps[DIMS - 1];
  uint source_sizes[DIMS], stride[DIMS];
  int dilation[DIMS], origin[DIMS];
};

// A pixel or a tap. `outer` is a pixel's batch.
struct Position {
  uint at[DIMS];
  uint outer;
};

Position pixel_position(Correlation c, uint pixel) {
  Position position;
  UNROLL for (uint dim = 0; dim < DIMS; ++dim)
    position.at[dim] = split(pixel, c.pixels[dim]);
  position.outer = pixel;
  return position;
}

Position tap_position(Correlation c, uint tap) {
  Position position;
  UNROLL for (uint dim = 0; dim < DIMS - 1; ++dim)
    position.at[dim] = split(tap, c.taps[dim]);
  position.at[DIMS - 1] = tap;
  position.outer = 0;
  return position;
}

Offset offset_of(Operand operand, Position position) {
  Offset offset = Offset(position.outer) * operand.outer_stride;
  UNROLL for (uint dim = 0; dim < DIMS; ++dim)
    offset += Offset(position.at[dim]) * operand.strides[dim];
  return offset;
}

// Where the source is read for a pixel and a tap, and whether that is inside it rather than in the padding. The
// pixel's part and the tap's are summed last, so that the compiler computes each once for all its partners.
bool locate_source(Correlation c, Position pixel, Position tap, out Offset offset) {
  bool inside = true;
  Offset of_pixel = Offset(pixel.outer) * c.source.outer_stride, of_tap = 0;
  UNROLL for (uint dim = 0; dim < DIMS; ++dim) {
    const int corner = int(pixel.at[dim] * c.stride[dim]) + c.origin[dim];
    const int step = int(tap.at[dim]) * c.dilation[dim];
    inside = all(bvec2(inside, uint(corner + step) < c.source_sizes[dim]));
    of_pixel += Offset(corner) * c.source.strides[dim];
    of_tap += Offset(step) * c.source.strides[dim];
  }
  offset = of_pixel + of_tap;
  return inside;
}
