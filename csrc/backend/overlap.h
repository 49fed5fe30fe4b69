// Tells whether a kernel can write one tensor while it reads another. ATen's own checks give up on any view with gaps.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace torch_vk {

// Which elements of an input an operator reads to compute one element of its output.
enum class Reading : uint8_t {
  anywhere,
  in_step,  // Only the one with the same coordinates, so the output may be the very same view.
};

// False only if it is proved that the two share no byte. It goes by addresses, as two storages may share memory.
bool may_overlap(const c10::TensorImpl& a, const c10::TensorImpl& b);

// False only if it is proved that each element has an address of its own.
bool may_overlap_itself(const c10::TensorImpl& tensor);

// Whether writing `output` could change elements of `input` that are still to be read.
bool may_race(const c10::TensorImpl& output, const c10::TensorImpl& input, Reading reading);

inline bool may_race(const at::Tensor& output, const at::Tensor& input, Reading reading) {
  return may_race(*output.unsafeGetTensorImpl(), *input.unsafeGetTensorImpl(), reading);
}

// The bytes from a tensor's first element to the end of its last, gaps included.
struct Extent {
  // Empty for a tensor that has no elements on a "vk" device.
  static Extent of(const c10::TensorImpl& tensor);
  static Extent of(const at::Tensor& tensor) { return of(*tensor.unsafeGetTensorImpl()); }

  bool empty() const { return begin == end; }
  bool meets(const Extent& other) const { return std::max(begin, other.begin) < std::min(end, other.end); }
  bool operator==(const Extent&) const = default;

  uint64_t begin = 0;
  uint64_t end = 0;
};

// All that one dispatch over lists of tensors writes. It goes by extents alone, which keeps long lists cheap.
class WrittenExtents {
 public:
  explicit WrittenExtents(c10::ArrayRef<at::TensorList> lists);

  bool meet_each_other() const { return meet_each_other_; }
  bool meet(const at::Tensor& tensor) const;

 private:
  std::vector<Extent> extents_;  // Sorted, and merged where they meet.
  bool meet_each_other_ = false;
};

}  // namespace torch_vk
