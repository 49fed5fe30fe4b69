#include "kernels/index/index.h"

#include <ATen/Context.h>
#include <ATen/TensorIterator.h>

#include "backend/tensor.h"
#include "kernels/index/segments.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"
#include "kernels/sort/sort.h"

namespace torch_vk::kernels {
namespace {

enum class Mode : uint8_t {
  gather,
  scatter,
  add_integer,
  add_float,
  max_float,
  min_float,
  locate
};  // Mirrors index.glsl.

// The operands of an iterator. The indices follow.
constexpr int kTable = 0;
constexpr int kValues = 1;

constexpr int kItems = 4;
// From here on, sorting the indices of single elements costs several times what atomics do.
constexpr int64_t kManyEntries = 1 << 18;
constexpr int64_t kFewColumns = 8;

// The most bytes that one access can move: more than an element where whole aligned rows are selected.
int64_t widest_unit(const at::TensorIteratorBase& iter, const Selection& selection) {
  const int64_t size = iter.element_size(kTable);
  if (iter.ndim() == 0) return size;
  uint64_t multiples = 16 | iter.shape()[0] * size;
  for (int operand = 0; operand < iter.ntensors(); ++operand) {
    const c10::IntArrayRef strides = iter.strides(operand);
    if (strides[0] != (operand <= kValues ? size : 0)) return size;
    if (operand > kValues) continue;
    multiples |= address_of(iter.data_ptr(operand));
    for (const int64_t stride : strides.slice(1)) multiples |= stride;
  }
  for (const Index& index : selection.indices) multiples |= index.stride * size;
  return int64_t{1} << std::countr_zero(multiples);
}

// `iter` covers all of the selection, or a part of it that 32 bits can index.
void launch_part(Mode mode, const Selection& selection, const at::Tensor& values, const at::TensorIteratorBase& iter) {
  static const Kernel kernel("index", "index/index.glsl");
  const int64_t size = selection.origin.element_size();
  const bool copies = mode == Mode::gather || mode == Mode::scatter;
  const int64_t unit = copies ? widest_unit(iter, selection) : values.element_size();
  const int64_t width = unit / values.element_size();
  at::DimVector sizes(iter.shape());
  if (width > 1) sizes[0] /= width;

  Launch launch(values.device());
  const bool writes_table = mode != Mode::gather && mode != Mode::locate;
  const Address table = writes_table ? launch.write(selection.origin.mutable_data_ptr(), selection.extent_bytes())
                                     : launch.read(selection.origin.const_data_ptr(), selection.extent_bytes());
  writes_table ? launch.read(values) : launch.write(values);
  ArgumentPack arguments;
  arguments.add(std::array{table, address_of(iter.data_ptr(kValues)), address_of(iter.data_ptr(kTable)) - table});
  arguments.add(launch.bounds(selection.name));
  for (int operand = kValues + 1; const Index& index : selection.indices) {
    launch.read(index.positions);
    arguments.add(address_of(iter.data_ptr(operand++)));
    arguments.add(std::array{index.size, index.stride * size});
  }
  const int64_t count = iter.numel() / width;
  arguments.add(std::array{uint32_t{selection.wraps}, to_uint(std::countr_zero(to_uint(size))), to_uint(count)});
  add_layout(arguments, sizes, iter.ntensors(),
             [&](int operand, int dim) { return iter.strides(operand)[dim] * (dim == 0 ? width : 1); });
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Index", selection.indices[0].positions.scalar_type()},
                      {"Part", mode == Mode::add_float ? c10::toRealValueType(values.scalar_type()) : at::kFloat},
                      {"INDICES", selection.indices.size()},
                      {"MODE", mode},
                      {"UNIT", unit},
                      {"ITEMS", kItems},
                      {"RANK", layout_capacity(sizes.size())}}},
         {ceil_div(count, int64_t{launch.threads()} * kItems)}, arguments);
}

void run(Mode mode, const Selection& selection, const at::Tensor& values) {
  at::TensorIteratorConfig config;
  config.check_all_same_dtype(false).add_const_input(selection.origin).add_const_input(values);
  for (const Index& index : selection.indices) config.add_const_input(index.positions);
  // A storage that is shared copy-on-write moves at its first write, which must come before the iterator sees it.
  (mode == Mode::gather || mode == Mode::locate ? values : selection.origin).mutable_data_ptr();
  const at::TensorIterator iter = config.build();
  if (iter.can_use_32bit_indexing()) return launch_part(mode, selection, values, iter);
  for (const at::TensorIterator& part : iter.with_32bit_indexing()) launch_part(mode, selection, values, part);
}

// The selection without its columns: the dimensions along which no index changes and no two elements can meet.
Selection entries_of(const Selection& selection) {
  const at::Tensor& origin = selection.origin;
  Selection entries = selection;
  for (Index& index : entries.indices) index.positions = index.positions.expand(origin.sizes());
  at::DimVector sizes(origin.sizes());
  for (int64_t dim = 0; dim < origin.dim(); ++dim) {
    const auto is_constant = [&](const Index& index) { return index.positions.stride(dim) == 0; };
    if (origin.stride(dim) != 0 && std::ranges::all_of(entries.indices, is_constant)) sizes[dim] = 1;
  }
  entries.origin = origin.as_strided(sizes, origin.strides());
  for (Index& index : entries.indices) index.positions = index.positions.as_strided(sizes, index.positions.strides());
  return entries;
}

bool has_atomic_sums(const Capabilities& capabilities, c10::ScalarType dtype) {
  const c10::ScalarType part = c10::toRealValueType(dtype);
  return (part == at::kFloat && capabilities.float_atomics) || (part == at::kDouble && capabilities.float64_atomics);
}

// Sorting the entries by where they go lets one thread own each element of the table.
void scatter_in_order(const Selection& selection, const Selection& entries, const at::Tensor& values, Combine combine,
                      bool include_self) {
  const bool is_small = entries.extent_bytes() / values.itemsize() <= std::numeric_limits<int32_t>::max();
  const at::Tensor places = empty(entries.origin.sizes(), values.options().dtype(is_small ? at::kInt : at::kLong));
  run(Mode::locate, entries, places);
  const Segments segments{.shape = places.sizes(),
                          .places = empty({places.numel()}, places.options()),
                          .order = empty({places.numel()}, places.options().dtype(at::kLong))};
  sort(places.view(-1), 0, /*descending=*/false, segments.places, segments.order);
  combine_segments(selection, segments, values.expand(selection.origin.sizes()), combine, include_self);
}

}  // namespace

void gather(const Selection& selection, const at::Tensor& values) {
  if (values.numel() > 0) run(Mode::gather, selection, values);
}

at::Tensor gather(const Selection& selection) {
  at::Tensor values = empty(selection.origin.sizes(), selection.origin.options());
  gather(selection, values);
  return values;
}

void scatter(const Selection& selection, const at::Tensor& values, Combine combine, bool include_self) {
  if (selection.origin.numel() == 0) return;
  const bool deterministic = at::globalContext().deterministicAlgorithms();
  const c10::ScalarType dtype = values.scalar_type();
  if (combine == Combine::replace && (!deterministic || values.numel() == 1))
    return run(Mode::scatter, selection, values);
  const bool adds = combine == Combine::sum && include_self;
  if (adds && (dtype == at::kInt || dtype == at::kLong)) return run(Mode::add_integer, selection, values);

  const Selection entries = entries_of(selection);
  const int64_t count = entries.origin.numel();
  if (!deterministic && count >= kManyEntries && selection.origin.numel() < count * kFewColumns) {
    if (adds && has_atomic_sums(capabilities(values.device()), dtype)) return run(Mode::add_float, selection, values);
    if (dtype == at::kFloat && (combine == Combine::maximum || combine == Combine::minimum)) {
      if (!include_self) run(Mode::scatter, selection, values);  // Any of an element's values will do as its first.
      return run(combine == Combine::maximum ? Mode::max_float : Mode::min_float, selection, values);
    }
  }
  scatter_in_order(selection, entries, values, combine, include_self);
}

}  // namespace torch_vk::kernels
