// Combines the rows of each bag as it reads them. A long bag is spread over many threads.
#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/index/index.h"

namespace torch_vk::kernels {

// Offsets out of order and indices out of range raise at the next synchronization.
struct Bags {
  at::Tensor indices;
  at::Tensor offsets;  // Where each bag begins. There may be one more, where the last ends.
  at::Tensor factors;  // Optional: one for each index.
  int64_t count;
  int64_t padding;  // An index to pass over, unless it is negative.
  Combine combine;  // The sum, the mean or the maximum.
};

// All but the first have the dtype of the indices.
struct CombinedBags {
  at::Tensor rows;
  at::Tensor bag_of_index;  // The number of bags, for an index that is in none.
  at::Tensor sizes;         // One for each offset, as PyTorch's fake tensors expect of a GPU.
  at::Tensor winners;       // The index of each maximum, or zero in an empty bag. Empty for a sum or a mean.
};

// There must be a column and an offset.
CombinedBags combine_bags(const at::Tensor& table, const Bags& bags);

}  // namespace torch_vk::kernels
