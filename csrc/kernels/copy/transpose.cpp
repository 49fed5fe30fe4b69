#include "kernels/copy/transpose.h"

#include "kernels/launch/iterator.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

constexpr int kTarget = 0;
constexpr int kSource = 1;
constexpr int kBatchRank = 4;
// A smaller matrix leaves most of a tile empty, and the cache absorbs its scattered reads.
constexpr int64_t kSmallestMatrix = 1024;
// Enough adjacent elements to fill whole cache lines.
constexpr int64_t kTileSide = 64;

struct Axis {
  uint32_t size;
  uint32_t stride;
  uint32_t tile_size;
  Divisor runs;
  Divisor tiles;
};

struct Arguments {
  Address target;
  Address source;
  Axis rows;
  Axis columns;
  FixedLayout<kBatchRank, 2> batch;
};

int64_t stride(const at::TensorIteratorBase& iter, int operand, int dim) {
  return iter.strides(operand)[dim] / iter.element_size(operand);
}

// The iterator puts the target's adjacent elements first. This finds the source's, or gives zero.
int column_dim(const at::TensorIteratorBase& iter) {
  if (iter.ndim() < 2 || iter.ndim() > kBatchRank + 2) return 0;
  if (stride(iter, kTarget, 0) != 1 || stride(iter, kSource, 0) <= 1) return 0;
  for (int dim = 1; dim < iter.ndim(); ++dim) {
    if (stride(iter, kSource, dim) == 1) return iter.shape()[0] * iter.shape()[dim] >= kSmallestMatrix ? dim : 0;
  }
  return 0;
}

// How many elements of an operand can be accessed at once along `along`.
int64_t run_length(const at::TensorIteratorBase& iter, int operand, int along, int64_t longest) {
  const int64_t run = std::min(16 / iter.element_size(operand), longest);
  bool fits = iter.shape()[along] % run == 0 && is_aligned(iter.data_ptr(operand), run * iter.element_size(operand));
  for (int dim = 0; dim < iter.ndim(); ++dim) fits = fits && (dim == along || stride(iter, operand, dim) % run == 0);
  return fits ? run : 1;
}

void transpose(const at::TensorIteratorBase& iter, int columns_at) {
  static const Kernel kernel("transpose", "copy/transpose.glsl");
  Launch launch(iter.device());
  const int64_t threads = launch.threads();
  const auto padded = [](int64_t elements) { return elements + elements / 16; };
  const auto value_bytes = static_cast<int64_t>(value_size(iter.dtype(kTarget)));
  int64_t tile = std::min<int64_t>(threads * 16, 16384 / value_bytes);
  if (padded(tile) * value_bytes > launch.capabilities().shared_memory_bytes) tile /= 2;

  const int64_t rows = iter.shape()[0];
  const int64_t columns = iter.shape()[columns_at];
  const int64_t longest_run = std::min<int64_t>(8, tile / threads);
  const int64_t target_run = run_length(iter, kTarget, 0, longest_run);
  const int64_t source_run = run_length(iter, kSource, columns_at, longest_run);
  // A short side is taken whole, and the other gets what room is left, in multiples of every run.
  const int64_t room_for_columns = std::min(tile / rows, padded(tile) / rows - 1) / 16 * 16;
  const int64_t tile_columns = std::min(columns, std::max(kTileSide, room_for_columns));
  const int64_t room_for_rows = std::min(tile / tile_columns, padded(tile) / (tile_columns | 1));
  const int64_t tile_rows = rows <= room_for_rows ? rows : room_for_rows / 8 * 8;

  const auto axis = [](int64_t size, int64_t far_stride, int64_t tile_size, int64_t run) {
    return Axis{to_uint(size), to_uint(far_stride), to_uint(tile_size), Divisor(tile_size / run),
                Divisor(ceil_div(size, tile_size))};
  };
  Arguments arguments{.target = launch.write(iter.data_ptr(kTarget), extent_bytes(iter, kTarget)),
                      .source = launch.read(iter.data_ptr(kSource), extent_bytes(iter, kSource)),
                      .rows = axis(rows, stride(iter, kSource, 0), tile_rows, target_run),
                      .columns = axis(columns, stride(iter, kTarget, columns_at), tile_columns, source_run)};
  int64_t groups = int64_t{arguments.rows.tiles.value} * arguments.columns.tiles.value;
  for (int dim = 1; dim < iter.ndim(); ++dim) {
    if (dim == columns_at) continue;
    arguments.batch.add(iter.shape()[dim], {stride(iter, kTarget, dim), stride(iter, kSource, dim)});
    groups *= iter.shape()[dim];
  }
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Target", iter.dtype(kTarget)},
                      {"Source", iter.dtype(kSource)},
                      {"TILE", tile},
                      {"PADDED_TILE", padded(tile)},
                      {"TARGET_RUN", target_run},
                      {"SOURCE_RUN", source_run}}},
         {groups}, arguments);
}

}  // namespace

bool try_transpose(at::TensorIteratorBase& iter) {
  const int columns_at = column_dim(iter);
  if (columns_at == 0 || iter.numel() == 0) return false;
  if (iter.can_use_32bit_indexing()) {
    transpose(iter, columns_at);
    return true;
  }
  // Splitting may leave a part that does not qualify. The caller then copies everything again, which is harmless.
  for (at::TensorIterator& part : iter.with_32bit_indexing()) {
    if (!try_transpose(part)) return false;
  }
  return true;
}

}  // namespace torch_vk::kernels
