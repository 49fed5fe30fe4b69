#include "kernels/sparse/product.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/launch/layout.h"
#include "kernels/launch/powers.h"
#include "kernels/product/product.h"

namespace torch_vk::kernels {
namespace {

constexpr const char* kBadOffsets =
    "A sparse matrix has a row index out of range, or row offsets that do not rise from 0 to its number of entries";

// Longer chunks take fewer dispatches and less memory, and make longer chains of loads in a thread.
constexpr int kChunkBits = 5;
// The chunks' totals may take as much memory as the result, or as so many elements.
constexpr int64_t kSpareElements = 1 << 22;

// A whole vector where every row allows it, and otherwise one element.
int64_t row_width(const at::Tensor& dense) {
  const int64_t width = vector_width(dense.scalar_type());
  return dense.size(1) % width == 0 && is_aligned(dense.const_data_ptr(), 16) ? width : 1;
}

at::Tensor plain(const at::Tensor& tensor) { return tensor.resolve_conj().resolve_neg().contiguous(); }

}  // namespace

at::Tensor sparse_product(const SparseRows& a, const at::Tensor& b) {
  static const Kernel kernel("sparse_product", "sparse/product.glsl");
  struct Arguments {
    Address offsets, columns, values, dense, out, totals;
    Bounds bounds, bad_offsets;
    int64_t dense_rows;
    Divisor vectors;
    uint32_t rows, entries, chunk_bits, levels, count;
  };
  const at::Tensor offsets = a.offsets.contiguous(), columns = a.columns.contiguous();
  const at::Tensor values = plain(a.values), dense = plain(b);
  const int64_t rows = offsets.numel() - 1, entries = values.numel(), width = row_width(dense);
  at::Tensor out = empty({rows, dense.size(1)}, dense.options());
  if (out.numel() == 0) return out;
  TORCH_CHECK_INDEX(entries == 0 || dense.size(0) > 0, "A sparse matrix with no columns has entries");

  const int64_t most_chunks = std::max(rows, ceil_div(kSpareElements, dense.size(1)));
  const int chunk_bits = std::max<int>(kChunkBits, std::bit_width<uint64_t>(entries / most_chunks));
  const auto chunks = [&](int level) { return entries >> (chunk_bits + level * kChunkBits); };
  int levels = 0;
  while (chunks(levels) > (1 << kChunkBits)) ++levels;
  const at::Tensor totals =
      empty({levels > 0 ? chunks(0) : 0, dense.size(1)}, dense.options().dtype(at::toOpMathType(dense.scalar_type())));

  Launch launch(dense.device());
  for (int level = 0; level <= levels; ++level) {
    const int64_t count = (level < levels ? chunks(level) : rows) * (dense.size(1) / width);
    launch.multiplies(level == 0 || level == levels ? static_cast<double>(entries) * dense.size(1) : 0,
                      dense.scalar_type());
    launch(kernel,
           {.threads = launch.threads(),
            .defines = {{"Data", dense.scalar_type()},
                        {"Total", totals.scalar_type()},
                        {"Index", columns.scalar_type()},
                        {"Start", offsets.scalar_type()},
                        {"CHUNKS", level < levels},
                        {"CHUNK_BITS", kChunkBits},
                        {"WIDTH", width}}},
           {ceil_div(count, launch.threads())},
           Arguments{.offsets = launch.read(offsets),
                     .columns = launch.read(columns),
                     .values = launch.read(values),
                     .dense = launch.read(dense),
                     .out = launch.write(out),
                     .totals = launch.write(totals),
                     .bounds = launch.bounds("a sparse product"),
                     .bad_offsets = launch.bounds(kBadOffsets),
                     .dense_rows = dense.size(0),
                     .vectors = Divisor(dense.size(1) / width),
                     .rows = to_uint(rows),
                     .entries = to_uint(entries),
                     .chunk_bits = to_uint(chunk_bits),
                     .levels = to_uint(level),
                     .count = to_uint(count)});
  }
  return out;
}

at::Tensor sampled_product(const at::Tensor& a, const at::Tensor& a_rows, const at::Tensor& b,
                           const at::Tensor& b_rows) {
  static const Kernel kernel("sampled_product", "sparse/sampled.glsl");
  struct Factor {
    Address data, rows;
    int64_t row_count;
  };
  struct Arguments {
    Factor a, b;
    Address out;
    Bounds bounds;
    uint32_t entries, depth, lanes;
  };
  // More lanes read longer runs of a row at once, and spend more on their reduction.
  constexpr int64_t kMostLanes = 32;
  const at::Tensor left = plain(a), right = plain(b), left_rows = a_rows.contiguous(), right_rows = b_rows.contiguous();
  at::Tensor out = empty({a_rows.numel()}, a.options());
  const int64_t width = std::min(row_width(left), row_width(right));
  const int64_t lanes = std::min(power_below(a.size(1) / width), kMostLanes);
  Launch launch(a.device());
  launch.multiplies(static_cast<double>(out.numel()) * a.size(1), a.scalar_type());
  launch(kernel,
         {.threads = launch.threads(), .defines = {{"Data", a.scalar_type()}, {"Index", at::kLong}, {"WIDTH", width}}},
         {ceil_div(out.numel(), launch.threads() / lanes)},
         Arguments{.a = {launch.read(left), launch.read(left_rows), a.size(0)},
                   .b = {launch.read(right), launch.read(right_rows), b.size(0)},
                   .out = launch.write(out),
                   .bounds = launch.bounds("sampled_addmm"),
                   .entries = to_uint(out.numel()),
                   .depth = to_uint(a.size(1)),
                   .lanes = to_uint(lanes)});
  return out;
}

}  // namespace torch_vk::kernels
