#include "kernels/copy/concatenate.h"

#include <numeric>

#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

constexpr size_t kRank = 4;
// More units to a thread keep more loads in flight, and leave a small tensor fewer groups.
constexpr int64_t kSteps = 2;
// Each box is one more address range for the stream to check for conflicts.
constexpr size_t kBoxesPerDispatch = 128;
// From this size on, a transposed source is worth a tiled copy of its own.
constexpr int64_t kTransposeElements = 1 << 16;

struct Dimension {
  int64_t size;
  int64_t target_stride;
  int64_t source_stride;
};

// One source and its place in the target, in bytes. The first dimension is a run of adjacent bytes.
struct Part {
  const at::Tensor* source;
  int64_t target_offset;
  c10::SmallVector<Dimension, kRank + 1> dimensions;
};

struct Box {
  Address target;
  Address source;
  uint32_t first_group;
  uint32_t count;
  FixedLayout<kRank, 2> strides;
};

Part describe(const at::Tensor& target, const at::Tensor& source, c10::IntArrayRef order, int64_t target_offset) {
  const int64_t itemsize = target.element_size();
  Part part{.source = &source, .target_offset = target_offset * itemsize, .dimensions = {{itemsize, 1, 1}}};
  for (const int64_t dim : order) {
    const Dimension next{source.size(dim), target.stride(dim) * itemsize, source.stride(dim) * itemsize};
    Dimension& last = part.dimensions.back();
    if (next.target_stride == last.size * last.target_stride && next.source_stride == last.size * last.source_stride) {
      last.size *= next.size;
    } else if (next.size > 1) {
      part.dimensions.push_back(next);
    }
  }
  return part;
}

bool suits_kernel(const Part& part) {
  int64_t reach = 0;
  for (const Dimension& d : part.dimensions) reach += (d.size - 1) * std::max(d.target_stride, d.source_stride);
  const bool strided = part.dimensions[0].size == part.source->element_size();
  return part.dimensions.size() <= kRank && reach < std::numeric_limits<int32_t>::max() &&
         (!strided || part.source->numel() < kTransposeElements);
}

// The most bytes, up to 16, that every part can move at once.
int64_t common_unit(const at::Tensor& target, std::span<const Part> parts) {
  uint64_t bits = 16 | address_of(target.const_data_ptr());
  for (const Part& part : parts) {
    bits |= address_of(part.source->const_data_ptr()) | part.target_offset | part.dimensions[0].size;
    for (const Dimension& d : std::span(part.dimensions).subspan(1)) bits |= d.target_stride | d.source_stride;
  }
  return int64_t{1} << std::countr_zero(bits);
}

Box make_box(const Part& part, int64_t unit, Address target, Address source, int64_t first_group) {
  Box box{.target = target + part.target_offset,
          .source = source,
          .first_group = to_uint(first_group),
          .count = to_uint(static_cast<int64_t>(part.source->nbytes()) / unit)};
  box.strides.add(part.dimensions[0].size / unit, {1, 1});
  for (const Dimension& d : std::span(part.dimensions).subspan(1)) {
    box.strides.add(d.size, {d.target_stride / unit, d.source_stride / unit});
  }
  return box;
}

void copy_parts(const at::Tensor& target, std::span<const Part> parts) {
  static const Kernel kernel("cat", "copy/concatenate.glsl");
  Launch launch(target.device());
  const int64_t unit = common_unit(target, parts);
  const Address target_address = launch.write(target);
  c10::SmallVector<Box, 2> boxes;
  int64_t groups = 0;
  for (const Part& part : parts) {
    boxes.push_back(make_box(part, unit, target_address, launch.read(*part.source), groups));
    groups += ceil_div(boxes.back().count, launch.threads() * kSteps);
  }

  const bool in_table = boxes.size() > 2;
  ArgumentPack arguments;
  if (in_table) {
    arguments.add(launch.table(std::as_bytes(std::span(boxes))));
    arguments.add(uint64_t{boxes.size()});
  } else {
    arguments.add(boxes.front());
    arguments.add(boxes.back());
  }
  launch(kernel, {.threads = launch.threads(), .defines = {{"UNIT", unit}, {"STEPS", kSteps}, {"IN_TABLE", in_table}}},
         {groups}, arguments);
}

}  // namespace

void concatenate(const at::Tensor& target, const at::ITensorListRef& sources, int64_t dim) {
  if (target.numel() == 0) return;
  at::DimVector order(target.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t d) { return target.stride(d); });

  c10::SmallVector<Part, 4> parts;
  int64_t start = 0;
  for (const at::Tensor& source : sources) {
    if (source.numel() == 0) continue;
    Part part = describe(target, source, order, start * target.stride(dim));
    if (source.dtype() == target.dtype() && suits_kernel(part)) {
      parts.push_back(std::move(part));
    } else {
      copy(target.narrow(dim, start, source.size(dim)), source);
    }
    start += source.size(dim);
  }
  for (size_t first = 0; first < parts.size(); first += kBoxesPerDispatch) {
    copy_parts(target, std::span(parts).subspan(first, std::min(kBoxesPerDispatch, parts.size() - first)));
  }
}

}  // namespace torch_vk::kernels
