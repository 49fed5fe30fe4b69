// Looks numbers up in sequences.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

enum class Search : uint8_t {  // Mirrors search.glsl.
  left,                        // The first place where the number could go in a sorted sequence.
  right,                       // The last such place.
  sorted_member,               // Whether a sorted sequence holds the number.
  member,                      // The same for a short sequence in any order.
};

// `sequences` is one sequence, or one for each row of `numbers`, whose dtype it has. `results` has the numbers' shape.
void search(Search mode, const at::Tensor& sequences, const at::Tensor& numbers, const at::Tensor& results);

}  // namespace torch_vk::kernels
