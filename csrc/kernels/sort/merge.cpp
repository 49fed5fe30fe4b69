#include <ATen/TensorIterator.h>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/offsets.h"
#include "kernels/launch/powers.h"
#include "kernels/sort/methods.h"

namespace torch_vk::kernels {
namespace {

// The shared memory that every device has.
constexpr int64_t kTileBytes = 16 << 10;
// Merging eight runs at once takes a third of the dispatches and over twice the searching, which pays below this.
constexpr int64_t kFewItems = 1 << 19;

// The sorted runs of each row after a pass. All but the last have the same length.
struct Runs {
  int64_t length;
  int64_t items;

  // After every `span` items have become one run, of which the first `wanted` are kept.
  Runs joined(int64_t span, int64_t wanted) const {
    const int64_t kept = std::min(span, wanted);
    return {.length = kept, .items = items / span * kept + std::min(items % span, kept)};
  }
};

// The start of every row of the three tensors: values, indices, then source.
at::TensorIterator iterate_rows(const at::Tensor& source, int64_t dim, const at::Tensor& values,
                                const at::Tensor& indices) {
  return at::TensorIteratorConfig()
      .check_all_same_dtype(false)
      .resize_outputs(false)
      .declare_static_shape(source.sizes(), dim)
      .add_output(values)
      .add_output(indices)
      .add_const_input(source)
      .build();
}

}  // namespace

void merge_sort(const at::Tensor& source, int64_t dim, Ordering ordering, const at::Tensor& values,
                const at::Tensor& indices) {
  static const Kernel kernel("merge_sort", "sort/merge.glsl");
  const at::TensorIterator rows = iterate_rows(source, dim, values, indices);
  const int64_t size = source.element_size();
  // A key and a position share eight bytes where they fit.
  const int64_t item_size = size == 8 || (size == 4 && source.size(dim) > index_limit()) ? 16 : 8;
  const Offsets offsets(std::max({reach(source), reach(values), reach(indices)}));
  const int64_t tile = kTileBytes / item_size;
  Launch launch(source.device());
  Runs runs{.length = 1, .items = source.size(dim)};
  at::Tensor items;

  for (bool last = false; !last;) {
    const int64_t count = rows.numel() * runs.items;
    const int ways = !items.defined() ? 1 : count < kFewItems ? 8 : 2;
    const int64_t span = ways == 1 ? std::min(power_above(runs.items), tile) : ways * runs.length;
    const Runs next = runs.joined(span, values.size(dim));
    last = span >= runs.items;
    at::Tensor next_items = last ? at::Tensor() : empty({rows.numel(), next.items, item_size / 8}, indices.options());
    const bool tiled = ways == 2 && next.length >= tile;
    int64_t per_row = ways == 1 || tiled ? ceil_div(runs.items, span) : runs.items;
    if (tiled) per_row *= ceil_div(next.length, tile);

    ArgumentPack arguments;
    arguments.add(launch.read(source));
    arguments.add(last ? launch.write(values) : 0);
    arguments.add(last ? launch.write(indices) : 0);
    arguments.add(launch.read(items));
    arguments.add(launch.write(next_items));
    arguments.add(ordering);
    const int64_t run_length = ways == 1 ? span : runs.length;
    arguments.add(to_uint(std::bit_width<uint64_t>(run_length) - 1));
    offsets.add(arguments, {rows.numel(), runs.items, next.items, next.length});
    offsets.add_divisors(arguments, {run_length, per_row});
    offsets.add(arguments, {values.stride(dim), indices.stride(dim), source.stride(dim)});
    offsets.add_layout(arguments, rows.shape(), rows.ntensors(),
                       [&](int operand, int axis) { return rows.strides(operand)[axis] / rows.element_size(operand); });

    const uint32_t threads = std::min(launch.threads(), to_uint(tile / 8));
    int64_t per_group = tiled ? 1 : threads;
    if (ways == 1) per_group = tile / span;
    launch(kernel,
           {.threads = threads,
            .defines = {{"SIZE", size},
                        {"ITEM_SIZE", item_size},
                        {"TILE", tile},
                        offsets.define(),
                        {"WAYS", ways},
                        {"TILED", tiled},
                        {"LAST", last},
                        {"RANK", layout_capacity(rows.ndim())}}},
           {ceil_div(rows.numel() * per_row, per_group)}, arguments);
    runs = next;
    items = std::move(next_items);
  }
}

}  // namespace torch_vk::kernels
