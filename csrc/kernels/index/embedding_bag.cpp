#include "kernels/index/embedding_bag.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

constexpr const char* kBadOffsets =
    "embedding_bag: offsets must start at 0, never fall, and not pass the number of indices";
// Shorter pieces would cost a second dispatch where no walk is long.
constexpr int kMinPieceBits = 9;

struct Arguments {
  Address table, indices, offsets, factors, rows, bag_of_index, sizes, winners, piece_rows, piece_sizes, piece_winners;
  Bounds bounds, bad_offsets;
  int64_t table_rows, row_stride, column_stride, padding;
  Divisor columns;
  uint32_t bags, offset_count, index_count, piece_bits;
};

// Sixteen bytes where every row allows it, and otherwise one element.
int64_t vector_width(const at::Tensor& table) {
  const int64_t width = 16 / table.element_size();
  const bool fits = table.stride(1) == 1 && table.size(1) % width == 0 && table.stride(0) % width == 0;
  return fits && is_aligned(table.const_data_ptr(), 16) ? width : 1;
}

}  // namespace

CombinedBags combine_bags(const at::Tensor& table, const Bags& bags) {
  static const Kernel kernel("embedding_bag", "index/embedding_bag.glsl");
  const at::Tensor indices = bags.indices.contiguous(), offsets = bags.offsets.contiguous();
  const at::Tensor factors = bags.factors.defined() ? bags.factors.contiguous() : at::Tensor();
  const auto winners_for = [&](int64_t count) {
    return bags.combine == Combine::maximum ? empty({count, table.size(1)}, indices.options())
                                            : empty({0}, indices.options());
  };
  CombinedBags result{.rows = empty({bags.count, table.size(1)}, table.options()),
                      .bag_of_index = empty(indices.sizes(), indices.options()),
                      .sizes = empty(offsets.sizes(), indices.options()),
                      .winners = winners_for(bags.count)};
  const int64_t width = vector_width(table), columns = table.size(1) / width;

  // Pieces of about the square root keep both walks as short as that.
  const uint32_t piece_bits = std::max<int>(kMinPieceBits, std::bit_width(to_uint(indices.numel())) / 2);
  const int64_t piece_count = indices.numel() >> piece_bits;
  const c10::ScalarType total_dtype = at::toOpMathType(table.scalar_type());
  const CombinedBags pieces{.rows = empty({piece_count, table.size(1)}, table.options().dtype(total_dtype)),
                            .sizes = empty({piece_count}, indices.options()),
                            .winners = winners_for(piece_count)};

  Launch launch(table.device());
  const auto combine = [&](bool of_pieces, int64_t count) {
    launch(kernel,
           {.threads = launch.threads(),
            .defines = {{"Data", table.scalar_type()},
                        {"Total", total_dtype},
                        {"Index", indices.scalar_type()},
                        {"Offset", offsets.scalar_type()},
                        {"COMBINE", bags.combine},
                        {"WEIGHTED", factors.defined()},
                        {"PIECES", of_pieces},
                        {"WIDTH", width}}},
           {ceil_div(to_uint(count * columns), launch.threads())},
           Arguments{.table = launch.read(table),
                     .indices = launch.read(indices),
                     .offsets = launch.read(offsets),
                     .factors = launch.read(factors),
                     .rows = launch.write(result.rows),
                     .bag_of_index = launch.write(result.bag_of_index),
                     .sizes = launch.write(result.sizes),
                     .winners = launch.write(result.winners),
                     .piece_rows = launch.write(pieces.rows),
                     .piece_sizes = launch.write(pieces.sizes),
                     .piece_winners = launch.write(pieces.winners),
                     .bounds = launch.bounds("embedding_bag"),
                     .bad_offsets = launch.bounds(kBadOffsets),
                     .table_rows = table.size(0),
                     .row_stride = table.stride(0),
                     .column_stride = table.stride(1),
                     .padding = bags.padding,
                     .columns = Divisor(columns),
                     .bags = to_uint(bags.count),
                     .offset_count = to_uint(offsets.numel()),
                     .index_count = to_uint(indices.numel()),
                     .piece_bits = piece_bits});
  };
  if (piece_count > 0) combine(true, piece_count);
  combine(false, offsets.numel());
  return result;
}

}  // namespace torch_vk::kernels
