// Pools whole pixels in the bins of regions of interest (Girshick, 2015; Dai et al., 2016).
#pragma once

#include "kernels/image/roi_align.h"

namespace torch_vk::kernels {

// All tensors are contiguous, and of `regions` only the boxes and the scale count.

// `places`, of int32, gets the pixel of each maximum, or -1 for an empty bin.
void roi_max_pool(const at::Tensor& bins, const at::Tensor& places, const at::Tensor& images, const Regions& regions);

// Each bin of each channel averages a channel of the images that is its own.
void roi_position_pool(const at::Tensor& bins, const at::Tensor& images, const Regions& regions);
void roi_position_pool_backward(const at::Tensor& grad_images, const at::Tensor& grad_bins, const Regions& regions);

}  // namespace torch_vk::kernels
