// out = a @ b^T for each of the groups that `ends` cuts a dimension into, on the tiled product. A workgroup owns a
// tile of one group. The epilogue is always the identity.
#define OUTPUT_AXES 3
#include "lib/bounds.glsl"
#include "product/epilogue.glsl"
#include "product/interface.glsl"
#include "product/matrix.glsl"

#define CUT_ROWS 0
#define CUT_INNER 1
#define PLACES_TILES

struct Arguments {
  Epilogue epilogue;
  ProductArguments product;
  Matrix result, a, b;
  Ends ends;
  Bounds bounds;
  uint groups, extent;  // The second is the size of the dimension that is cut.
};
KERNEL_ARGUMENTS(Arguments);

// This workgroup's.
uint group, end_row, k_begin, k_end;

// Where a group starts. What follows the last group counts as one more. Bad offsets still stay inside the tensors.
uint start_of(uint g) {
  return g == 0 ? 0 : g > args.groups ? args.extent : min(uint(max(load(args.ends, g - 1), 0)), args.extent);
}

void check_offsets() {
  for (uint g = thread_id(); g < args.groups; g += THREADS) {
    const int end = load(args.ends, g);
    if (end < int(start_of(g)) || end > int(args.extent)) report_failure(args.bounds);
  }
}

#if CUT == CUT_ROWS
// The grid has a spare row of tiles for each group. Group g then has room from this row on, whatever the groups' sizes.
uint first_tile_row(uint g) { return start_of(g) / TILE_M + g; }
#endif

bool place_tile(inout uvec2 corner) {
  if (group_id() == uvec3(0)) check_offsets();
#if CUT == CUT_ROWS
  const uint tile_row = corner.x / TILE_M;
  group = 0;
  for (uint step = 1u << findMSB(args.groups); step > 0; step /= 2) {
    if (group + step <= args.groups && first_tile_row(group + step) <= tile_row) group += step;
  }
  corner.x = start_of(group) + (tile_row - first_tile_row(group)) * TILE_M;
  end_row = start_of(group + 1);
  k_begin = 0;
  k_end = group < args.groups ? args.product.k : 0;
#else
  group = group_id().z;
  end_row = args.product.m;
  k_begin = start_of(group);
  k_end = max(start_of(group + 1), k_begin);
#endif
  return corner.x < end_row;
}

uint first_k() { return k_begin; }
uint end_k() { return k_end; }

Vector vector_of_a(uint batch, uint m, uint k) {
  return vector_in(args.a, 0, uvec2(m, k), uvec2(end_row, k_end), A_ALONG_K);
}

Vector vector_of_b(uint batch, uint n, uint k) {
  return vector_in(args.b, CUT == CUT_ROWS ? group : 0, uvec2(n, k), uvec2(k_end > 0 ? args.product.n : 0, k_end),
                   B_ALONG_K);
}

Results finish_output(uint batch, uint m, uint n, SumValue sums[OUTPUT_WIDTH]) { return Results(sums); }

void store_output(uint batch, uint m, uint n, Results results) {
  if (m >= end_row) return;
  store(advance(Result(args.result.address), batch * args.result.batch_stride), offset_in(args.result, m, n),
        results.at);
}

#include "product/product.glsl"
