// Turns each 3 x 3 filter into its 16 points, laid out as winograd_products.glsl takes them into shared memory:
// [group, features / TILE_M, channel, point, TILE_M], with zeros up to whole tiles. A thread owns one filter.
#define DIMS 2
#define Offset uint64_t
#include "convolution/correlation.glsl"
#include "convolution/winograd_transforms.glsl"

struct Arguments {
  Correlation correlation;
  Sum points;
  uint features, channels;
  uint flipped;
};
KERNEL_ARGUMENTS(Arguments);

void main() {
  const uint index = group_id().x * THREADS + thread_id();
  const uint feature = group_id().y * TILE_M + index % TILE_M, channel = index / TILE_M;
  mat4 points = mat4(0);
  if (feature < args.features && channel < args.channels)
    points = to_points(load_taps(args.correlation.weights, group_id().z, feature, channel, args.flipped != 0));
  const uint64_t block = group_id().z * ceil_div(args.features, TILE_M) + group_id().y;
  const uint64_t line = block * ceil_div(args.channels, TILE_K) * TILE_K + channel;
  UNROLL for (uint i = 0; i < 16; ++i)
    store(args.points, (line * 16 + i) * TILE_M + index % TILE_M, points[i / 4][i % 4]);
}
