// Host copies of the device tensors in one call, which overlap each other as the originals do.
#pragma once

#include <ATen/core/Tensor.h>

#include <unordered_map>

namespace torch_vk {

class HostMirror {
 public:
  // Downloads the part of each storage that `tensors` cover.
  explicit HostMirror(c10::ArrayRef<at::Tensor> tensors);

  const at::Tensor& on_host(const at::Tensor& tensor) const { return mirrors_.at(tensor.unsafeGetTensorImpl()); }
  // Gives `tensor` the shape and the elements that its mirror now has.
  void write_back(const at::Tensor& tensor);
  // A copy of a result on `device`.
  at::Tensor upload(const at::Tensor& result, c10::Device device);

  // In both directions, so far.
  int64_t bytes_copied() const { return bytes_copied_; }

 private:
  std::unordered_map<const c10::TensorImpl*, at::Tensor> mirrors_;
  int64_t bytes_copied_ = 0;
};

}  // namespace torch_vk
