// Finds the nonzero elements of a tensor, in the order of its indices.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

class Nonzeros {
 public:
  explicit Nonzeros(const at::Tensor& tensor);

  // Waits for the device.
  int64_t count() const;
  // Writes the coordinates of as many as fit into the rows of an int64 matrix, as those of a tensor of `shape`.
  void write(const at::Tensor& coordinates, c10::IntArrayRef shape) const;
  // The flat position of each. Waits for the device.
  at::Tensor positions() const;

 private:
  void launch(const at::Tensor& coordinates, c10::IntArrayRef shape) const;

  at::Tensor flags_;
  at::Tensor counts_;  // In each group's share of the flags.
};

}  // namespace torch_vk::kernels
