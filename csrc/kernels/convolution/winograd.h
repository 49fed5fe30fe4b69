// Correlations with a dense 3 x 3 filter by Winograd's F(2 x 2, 3 x 3), which takes 16 multiplications for four pixels
// where the plain sum takes 36 (Lavin and Gray, 2016). Its constants are 1 and 1/2, so it rounds no worse than the
// plain sum does. Larger tiles would.
#pragma once

#include "kernels/convolution/convolution.h"
#include "kernels/convolution/correlation.h"

namespace torch_vk::kernels {

// Whether it applies and pays, for the convolution and both gradients. `image` is the input or the output.
bool suits_winograd(const at::Tensor& image, const at::Tensor& weight, const ConvolutionOptions& options);

// Reads and writes images of any layout. False if the driver cannot build the kernel, and nothing was written.
[[nodiscard]] bool correlate_by_winograd(const Correlation& correlation);

}  // namespace torch_vk::kernels
