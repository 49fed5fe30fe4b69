// The transforms of Winograd's F(2 x 2, 3 x 3), between 16 points and a tile's 2 x 2 pixels, its patch of 4 x 4 in the
// source, or the 3 x 3 taps. The pixels are `from_points` of the product of the other two's points, and so is the
// gradient of the taps. Each is the same map along both axes.

vec4 to_points(vec4 line) { return vec4(line.x - line.z, line.y + line.z, line.z - line.y, line.y - line.w); }
vec4 to_points(vec3 taps) {
  const float ends = taps.x + taps.z;
  return vec4(taps.x, (ends + taps.y) / 2, (ends - taps.y) / 2, taps.z);
}
vec4 to_points(vec2 pixels) { return vec4(pixels.x, pixels.x + pixels.y, pixels.x - pixels.y, -pixels.y); }

vec2 pixels_from_points(vec4 points) { return vec2(points.x + points.y + points.z, points.y - points.z - points.w); }
vec3 taps_from_points(vec4 points) {
  const float middle = (points.y + points.z) / 2;
  return vec3(points.x + middle, (points.y - points.z) / 2, middle + points.w);
}

// A matrix is indexed by the row of the image, and then by its column.
#define ALONG_BOTH_AXES(map, FROM, TO)                               \
  mat##TO map(mat##FROM square) {                                    \
    vec##TO rows[FROM];                                              \
    UNROLL for (uint y = 0; y < FROM; ++y) rows[y] = map(square[y]); \
    mat##TO columns;                                                 \
    UNROLL for (uint x = 0; x < TO; ++x) {                           \
      vec##FROM column;                                              \
      UNROLL for (uint y = 0; y < FROM; ++y) column[y] = rows[y][x]; \
      columns[x] = map(column);                                      \
    }                                                                \
    return transpose(columns);                                       \
  }
ALONG_BOTH_AXES(to_points, 4, 4)
ALONG_BOTH_AXES(to_points, 3, 4)
ALONG_BOTH_AXES(to_points, 2, 4)
ALONG_BOTH_AXES(pixels_from_points, 4, 2)
ALONG_BOTH_AXES(taps_from_points, 4, 3)

// In the order in which they meet the source.
mat3 load_taps(Operand weights, uint group, uint feature, uint channel, bool flipped) {
  const Data first =
      advance(weights.data, Offset(group) * weights.group_stride + Offset(channel) * weights.channel_stride);
  mat3 taps;
  UNROLL for (uint i = 0; i < 9; ++i) {
    const uint tap = flipped ? 8 - i : i;
    taps[i / 3][i % 3] = load(first, offset_of(weights, Position(uint[](tap % 3, tap / 3), feature)));
  }
  return taps;
}
