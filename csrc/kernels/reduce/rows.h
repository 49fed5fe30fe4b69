// A contiguous tensor seen as rows along one of its dimensions.
#pragma once

#include <c10/core/WrapDimMinimal.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/accumulate.h>

namespace torch_vk::kernels {

// The shape [outer, length, inner]: a row runs along the middle.
struct Rows {
  static Rows along(c10::IntArrayRef sizes, int64_t dim) {
    dim = c10::maybe_wrap_dim(dim, static_cast<int64_t>(sizes.size()));
    if (sizes.empty()) return {};
    return {c10::multiply_integers(sizes.slice(0, dim)), sizes[dim], c10::multiply_integers(sizes.slice(dim + 1))};
  }

  int64_t count() const { return outer * inner; }

  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
};

}  // namespace torch_vk::kernels
