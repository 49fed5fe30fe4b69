// The weight formats by name, and what each demands of its tensors.
#pragma once

#include "kernels/product/packed.h"

namespace torch_vk::ops {

const kernels::WeightFormat& find_format(std::string_view name);

// Throws an error that begins with `op` and names the tensor, unless the kernels would stay within all of them.
kernels::PackedWeight checked_weight(const char* op, const at::Tensor& codes, at::TensorList scales,
                                     std::string_view format, int64_t block_size);

// input @ weight^T + bias, or if `transposed` input @ weight + bias, along the input's last dimension.
at::Tensor packed_linear(const char* op, const at::Tensor& input, kernels::PackedWeight weight, bool transposed = false,
                         const at::Tensor& bias = {});

}  // namespace torch_vk::ops
