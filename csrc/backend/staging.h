// Pinned stand-ins for one call's device tensors, filled and written back on streams beside the caller's.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "runtime/timeline.h"

namespace torch_vk {

class Staging {
 public:
  explicit Staging(c10::Device device);

  // Contiguous and uninitialized.
  at::Tensor make_stand_in(c10::IntArrayRef sizes, c10::ScalarType dtype) const;
  // `host`, a stand-in or a view of one, is filled from `source` and written back to `target`. One may be undefined.
  void add(const at::Tensor& host, const at::Tensor& source, const at::Tensor& target);

  // The downloads follow the current stream's work so far. Neither the host nor that stream waits for them.
  void start_downloads();
  // Any thread may call these two, in this order. The second returns once the targets hold their values.
  void finish_downloads();
  void upload();

 private:
  struct Copy {
    at::Tensor target;
    at::Tensor source;
  };

  c10::Device device_;
  std::vector<Copy> downloads_;
  std::vector<Copy> uploads_;
  runtime::Ticket downloaded_ = 0;
};

}  // namespace torch_vk
