// Greedy non-maximum suppression.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// `boxes` has contiguous rows (x1, y1, x2, y2), the best first. Returns, as bools, which are kept: those whose
// intersection over union with every better box that is kept is at most `threshold`.
at::Tensor suppress_overlaps(const at::Tensor& boxes, double threshold);

}  // namespace torch_vk::kernels
