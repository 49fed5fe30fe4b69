#include "kernels/embedding_bag.h"

#include "backend/tensor.h"
#include "kernels/layout.h"

namespace torch_vk::kernels {
namespace {

struct Arguments {
  Address table, indices, offsets, factors, rows, bag_of_index, sizes, winners;
  Bounds bounds, bad_offsets;
  int64_t table_rows, row_stride, column_stride, padding;
  Divisor columns;
  uint32_t bags, offset_count, index_count;
};

// Sixteen bytes where every row allows it, and otherwise one element.
int64_t vector_width(const at::Tensor& table) {
  const int64_t width = 16 / table.element_size();
  const bool fits = table.stride(1) == 1 && table.size(1) % width == 0 && table.stride(0) % width == 0;
  return fits && is_aligned(table.const_data_ptr(), 16) ? width : 1;
}

}  // namespace

CombinedBags combine_bags(const at::Tensor& table, const Bags& bags) {
  static const Kernel kernel("embedding_bag", "embedding_bag.glsl");
  const at::Tensor indices = bags.indices.contiguous(), offsets = bags.offsets.contiguous();
  const at::Tensor factors = bags.factors.defined() ? bags.factors.contiguous() : at::Tensor();
  const std::array shape{bags.count, table.size(1)};
  CombinedBags result{
      .rows = empty(shape, table.options()),
      .bag_of_index = empty(indices.sizes(), indices.options()),
      .sizes = empty(offsets.sizes(), indices.options()),
      .winners = bags.combine == Combine::maximum ? empty(shape, indices.options()) : empty({0}, indices.options())};
  const int64_t width = vector_width(table), columns = table.size(1) / width;

  Launch launch(table.device());
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Data", table.scalar_type()},
                      {"Index", indices.scalar_type()},
                      {"Offset", offsets.scalar_type()},
                      {"COMBINE", bags.combine},
                      {"WEIGHTED", factors.defined()},
                      {"WIDTH", width}}},
         {ceil_div(to_uint(offsets.numel() * columns), launch.threads())},
         Arguments{.table = launch.read(table),
                   .indices = launch.read(indices),
                   .offsets = launch.read(offsets),
                   .factors = launch.read(factors),
                   .rows = launch.write(result.rows),
                   .bag_of_index = launch.write(result.bag_of_index),
                   .sizes = launch.write(result.sizes),
                   .winners = launch.write(result.winners),
                   .bounds = launch.bounds("embedding_bag"),
                   .bad_offsets = launch.bounds(Bags::kBadOffsets),
                   .table_rows = table.size(0),
                   .row_stride = table.stride(0),
                   .column_stride = table.stride(1),
                   .padding = bags.padding,
                   .columns = Divisor(columns),
                   .bags = to_uint(bags.count),
                   .offset_count = to_uint(offsets.numel()),
                   .index_count = to_uint(indices.numel())});
  return result;
}

}  // namespace torch_vk::kernels
