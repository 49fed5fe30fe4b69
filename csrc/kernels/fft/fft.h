// Discrete Fourier transforms of any length, along one dimension of tensors with any strides.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

struct Transform {
  int64_t dim;
  int64_t length;  // Of the signal. The spectrum of a real one may stop after length / 2 + 1 elements.
  bool inverse = false;
  double scale = 1;
};

// The tensors have one precision, single or double, and at most one of them is real. `output` is dense, and may be
// `input`. For a real output, `input` is the first half of a Hermitian sequence.
void fft(const at::Tensor& output, const at::Tensor& input, const Transform& transform);

}  // namespace torch_vk::kernels
