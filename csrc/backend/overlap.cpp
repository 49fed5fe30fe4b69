#include "backend/overlap.h"

#include <algorithm>

namespace torch_vk {
namespace {

struct Axis {
  uint64_t stride;  // In bytes.
  uint64_t size;

  auto operator<=>(const Axis&) const = default;
};

using Axes = c10::SmallVector<Axis, 6>;

// Those that have more than one element, in the tensor's order.
Axes axes_of(const c10::TensorImpl& tensor) {
  Axes axes;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const auto size = static_cast<uint64_t>(tensor.sizes()[dim]);
    if (size > 1) axes.push_back({.stride = tensor.strides()[dim] * tensor.itemsize(), .size = size});
  }
  return axes;
}

// Modulo `period`, a tensor's bytes lie within this many of its first.
uint64_t width_modulo(const c10::TensorImpl& tensor, const Axes& axes, uint64_t period) {
  uint64_t width = tensor.itemsize();
  for (const Axis& axis : axes) width += axis.stride % period * (axis.size - 1);
  return width;
}

// Whether the two keep to different parts of each period, for a period that is a stride of either. That holds for
// even and odd elements, real and imaginary parts, and blocks that are cut from the same rows.
bool take_turns(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  const Axes a_axes = axes_of(a), b_axes = axes_of(b);
  const auto separates = [&](const Axis& axis) {
    const uint64_t period = axis.stride;
    if (period == 0) return false;
    const uint64_t distance = (Extent::of(b).begin % period + period - Extent::of(a).begin % period) % period;
    return width_modulo(a, a_axes, period) <= distance && distance + width_modulo(b, b_axes, period) <= period;
  };
  return std::ranges::any_of(a_axes, separates) || std::ranges::any_of(b_axes, separates);
}

// For tensors whose shapes broadcast, so that axes of one element do not count.
bool is_same_view(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  if (&a == &b) return true;
  if (Extent::of(a).begin != Extent::of(b).begin || a.itemsize() != b.itemsize()) return false;
  const auto rank = static_cast<size_t>(std::min(a.dim(), b.dim()));
  const auto last_sizes = [&](const c10::TensorImpl& tensor) { return tensor.sizes().slice(tensor.dim() - rank); };
  return last_sizes(a) == last_sizes(b) && axes_of(a) == axes_of(b);
}

}  // namespace

Extent Extent::of(const c10::TensorImpl& tensor) {
  const bool has_memory = tensor.is_privateuseone() && tensor.has_storage() && tensor.numel() > 0;
  if (!has_memory) return {};
  int64_t last = tensor.numel() - 1;
  if (!tensor.is_non_overlapping_and_dense()) {
    last = 0;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) last += (tensor.sizes()[dim] - 1) * tensor.strides()[dim];
  }
  const auto begin = reinterpret_cast<uint64_t>(tensor.data());
  return {.begin = begin, .end = begin + (last + 1) * tensor.itemsize()};
}

bool may_overlap(const c10::TensorImpl& a, const c10::TensorImpl& b) {
  return Extent::of(a).meets(Extent::of(b)) && !take_turns(a, b);
}

bool may_overlap_itself(const c10::TensorImpl& tensor) {
  if (tensor.is_non_overlapping_and_dense() || tensor.numel() == 0) return false;
  Axes axes = axes_of(tensor);
  std::ranges::sort(axes);
  uint64_t width = tensor.itemsize();
  for (const Axis& axis : axes) {
    if (axis.stride < width) return true;
    width += axis.stride * (axis.size - 1);
  }
  return false;
}

bool may_race(const c10::TensorImpl& output, const c10::TensorImpl& input, Reading reading) {
  if (&output != &input && !may_overlap(output, input)) return false;
  if (reading == Reading::in_step && is_same_view(output, input)) return may_overlap_itself(output);
  return output.numel() > 0;
}

WrittenExtents::WrittenExtents(c10::ArrayRef<at::TensorList> lists) {
  std::vector<Extent> all;
  for (const at::TensorList list : lists) {
    for (const at::Tensor& tensor : list) {
      if (const Extent extent = Extent::of(tensor); !extent.empty()) all.push_back(extent);
    }
  }
  std::ranges::sort(all, {}, &Extent::begin);
  extents_.reserve(all.size());
  for (const Extent& extent : all) {
    if (extents_.empty() || !extents_.back().meets(extent)) {
      extents_.push_back(extent);
    } else {
      extents_.back().end = std::max(extents_.back().end, extent.end);
      meet_each_other_ = true;
    }
  }
}

bool WrittenExtents::meet(const at::Tensor& tensor) const {
  const Extent extent = Extent::of(tensor);
  const auto next = std::ranges::upper_bound(extents_, extent.begin, {}, &Extent::end);
  return next != extents_.end() && next->meets(extent);
}

}  // namespace torch_vk
