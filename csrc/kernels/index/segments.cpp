#include "kernels/index/segments.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorIterator.h>

#include "backend/tensor.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/offsets.h"

namespace torch_vk::kernels {
namespace {

// Larger chunks trade fewer dispatches against a longer chain of loads in a thread.
constexpr int kChunkBits = 4;
constexpr int64_t kMostChunksInTurn = 64;

// One entry's elements: in the table, then in the values.
at::TensorIterator iterate_columns(const at::Tensor& origin, const at::Tensor& values, c10::IntArrayRef entry_shape) {
  at::DimVector sizes(origin.sizes());
  for (size_t dim = 0; dim < sizes.size(); ++dim) sizes[dim] /= entry_shape[dim];
  const auto view = [&](const at::Tensor& tensor) { return tensor.as_strided(sizes, tensor.strides()); };
  return at::TensorIteratorConfig().add_owned_const_input(view(origin)).add_owned_const_input(view(values)).build();
}

// Sixteen bytes of columns where every entry starts a whole number of those into both tensors, and otherwise one.
int64_t vector_width(const Selection& selection, const at::Tensor& values, const at::TensorIteratorBase& columns) {
  const int64_t size = values.element_size();
  if (columns.numel() == 1 || columns.strides(0)[0] != size || columns.strides(1)[0] != size) return 1;
  uint64_t multiples = columns.shape()[0] * size;
  int unit_strides = 0;
  for (const at::Tensor* tensor : {&selection.origin, &values}) {
    multiples |= address_of(tensor->const_data_ptr());
    for (int64_t dim = 0; dim < tensor->dim(); ++dim) {
      if (tensor->size(dim) == 1) continue;
      if (tensor->stride(dim) == 1) {
        ++unit_strides;
      } else {
        multiples |= tensor->stride(dim) * size;
      }
    }
  }
  for (const Index& index : selection.indices) multiples |= index.stride * size;
  return unit_strides == 2 && multiples % 16 == 0 ? 16 / size : 1;
}

}  // namespace

void combine_segments(const Selection& selection, const Segments& segments, const at::Tensor& values, Combine combine,
                      bool include_self) {
  static const Kernel kernel("segments", "index/segments.glsl");
  const bool compares = combine == Combine::maximum || combine == Combine::minimum;
  check_dtype(selection.name, values.scalar_type(), compares ? kReals : kAllDtypes);
  const at::TensorIterator columns = iterate_columns(selection.origin, values, segments.shape);
  const Offsets offsets(std::max(reach(values), reach(columns.tensor(0))));
  const int64_t width = vector_width(selection, values, columns);
  at::DimVector column_sizes(columns.shape());
  if (width > 1) column_sizes[0] /= width;
  at::DimVector entry_sizes;
  at::DimVector entry_strides;
  for (int64_t dim = values.dim() - 1; dim >= 0; --dim) {
    if (segments.shape[dim] == 1) continue;
    entry_sizes.push_back(segments.shape[dim]);
    entry_strides.push_back(values.stride(dim));
  }

  const int64_t entries = segments.places.numel();
  const auto chunks = [&](int level) { return ceil_div(entries, int64_t{1} << (level * kChunkBits)); };
  int levels = 0;
  while (combine != Combine::replace && chunks(levels) > kMostChunksInTurn) ++levels;
  const c10::ScalarType total_dtype = at::toOpMathType(values.scalar_type());
  const int64_t parts = combine == Combine::product ? 3 : 1;  // A product's exponents go along; see segments.glsl.
  const at::Tensor totals =
      levels > 0 ? empty({chunks(1), columns.numel(), parts}, values.options().dtype(total_dtype)) : at::Tensor();

  Launch launch(values.device());
  for (int level = 0; level <= levels; ++level) {
    const bool carries = level < levels;
    ArgumentPack arguments;
    arguments.add(carries ? 0 : launch.write(selection.origin.mutable_data_ptr(), selection.extent_bytes()));
    arguments.add(std::array{launch.read(values), launch.write(totals), launch.read(segments.places),
                             launch.read(segments.order)});
    offsets.add(arguments, {entries});
    arguments.add(std::array{to_uint(level), uint32_t{include_self}});
    offsets.add_divisors(arguments, columns.numel() / width);
    offsets.add_layout(arguments, entry_sizes, 1, [&](int /*operand*/, int dim) { return entry_strides[dim]; });
    offsets.add_layout(arguments, column_sizes, 2, [&](int operand, int dim) {
      return columns.strides(operand)[dim] / values.element_size() * (dim == 0 ? width : 1);
    });
    const int64_t count = chunks(carries ? level + 1 : 0) * columns.numel() / width;
    launch(kernel,
           {.threads = launch.threads(),
            .defines = {{"Data", values.scalar_type()},
                        {"Total", total_dtype},
                        {"Place", segments.places.scalar_type()},
                        {"Order", segments.order.scalar_type()},
                        {"COMBINE", combine},
                        {"CARRY", carries},
                        {"CHUNK_BITS", kChunkBits},
                        {"WIDTH", width},
                        offsets.define(),
                        {"ENTRY_RANK", layout_capacity(entry_sizes.size())},
                        {"COLUMN_RANK", layout_capacity(column_sizes.size())}}},
           {ceil_div(count, launch.threads())}, arguments);
  }
}

}  // namespace torch_vk::kernels
