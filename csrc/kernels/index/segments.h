// The second half of a scatter in a fixed order: combines the values that go to the same place.
#pragma once

#include "kernels/index/index.h"

namespace torch_vk::kernels {

// The entries of a selection, sorted by where they go. Those that go to one place are a segment.
struct Segments {
  c10::IntArrayRef shape;  // The selection's, with size one in the dimensions that are columns of every entry.
  at::Tensor places;       // Offsets from the selection's origin, in elements. Negative ones are passed over.
  at::Tensor order;        // Each entry's flat position in `shape`.
};

// `values` has the selection's shape.
void combine_segments(const Selection& selection, const Segments& segments, const at::Tensor& values, Combine combine,
                      bool include_self);

}  // namespace torch_vk::kernels
