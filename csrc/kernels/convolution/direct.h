// Correlations that each thread sums in its own registers, for depthwise convolutions and other narrow groups.
#pragma once

#include "kernels/convolution/correlation.h"

namespace torch_vk::kernels {

// Whether a product's tile would be so empty that this is faster, for the convolution and both gradients.
bool suits_direct(const at::Tensor& weight, int64_t groups);

// Reads and writes images of any layout.
void correlate_directly(const Correlation& correlation);

}  // namespace torch_vk::kernels
