// Averages bilinear samples in the bins of regions of interest (He et al., 2017), and its gradient.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

struct Regions {
  // Contiguous rows (image, x1, y1, x2, y2). An image out of range raises IndexError at the next synchronization.
  at::Tensor boxes;
  double scale;
  int64_t samples = 0;       // Along each axis of a bin. Unless positive, about one to a pixel.
  bool aligned = false;      // Whether pixels are centred at half coordinates.
  bool by_position = false;  // Whether each bin of each channel reads a channel of the images that is its own.
};

// `bins` is contiguous: [regions, channels, height, width].
void roi_align(const at::Tensor& bins, const at::Tensor& images, const Regions& regions);
void roi_align_backward(const at::Tensor& grad_images, const at::Tensor& grad_bins, const Regions& regions);

}  // namespace torch_vk::kernels
