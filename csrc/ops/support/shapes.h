// Shape checks for the `meta` functions that we write ourselves, where ATen's operator is not structured.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::ops {

// `sizes` with its last ones replaced.
inline at::DimVector with_last(c10::IntArrayRef sizes, c10::IntArrayRef last) {
  at::DimVector result(sizes);
  std::ranges::copy(last, result.end() - last.size());
  return result;
}

// Options for a result that is channels-last if `image`, a batch with `dims` spatial dimensions, is.
inline at::TensorOptions image_options(const at::Tensor& image, int64_t dims) {
  const bool batched = image.dim() == dims + 2;
  return image.options().memory_format(batched ? image.suggest_memory_format() : at::MemoryFormat::Contiguous);
}

// Backward kernels trust the shapes of what autograd hands them, so direct calls are checked.
inline void check_operand(std::string_view name, std::string_view operand, const at::Tensor& tensor,
                          c10::IntArrayRef sizes, c10::ScalarType dtype) {
  TORCH_CHECK(tensor.sizes() == sizes && tensor.scalar_type() == dtype, name, ": Expected ", operand, " of shape ",
              sizes, " and dtype ", dtype, ", but got ", tensor.sizes(), " and ", tensor.scalar_type());
}

}  // namespace torch_vk::ops
