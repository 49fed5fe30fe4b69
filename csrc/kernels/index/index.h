// Gathers and scatters. An index out of range touches no memory, and raises IndexError at the next synchronization.
#pragma once

#include "kernels/index/selection.h"

namespace torch_vk::kernels {

// `values` has the selection's shape. It gets zeros where an index is out of range.
void gather(const Selection& selection, const at::Tensor& values);
// Into a new contiguous tensor.
at::Tensor gather(const Selection& selection);

enum class Combine : uint8_t { replace, sum, product, mean, maximum, minimum };  // Mirrors segments.glsl.

// `values` broadcasts to the selection's shape. Without `include_self`, what a selected element held is left out.
//
// Results repeat bit for bit, with two exceptions that `torch.use_deterministic_algorithms(True)` removes: which of
// several values replaces an element, and the order of a sum of very many single elements of 32- or 64-bit floats.
void scatter(const Selection& selection, const at::Tensor& values, Combine combine = Combine::replace,
             bool include_self = true);

}  // namespace torch_vk::kernels
