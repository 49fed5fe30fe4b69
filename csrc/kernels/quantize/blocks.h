// Values as codes into a table, with one scale for each block of them: bitsandbytes' 4-bit weights and 8-bit states.
#pragma once

#include <ATen/core/Tensor.h>

namespace torch_vk::kernels {

// Contiguous tensors, whose sizes the operator has checked. Value i is `table[code i] * absmax[i / block_size]`.
struct Blocks {
  at::Tensor codes;   // Bytes. With a table of 16 each holds two codes, the earlier in the high bits.
  at::Tensor absmax;  // Float32.
  at::Tensor table;   // Float32: 16 numbers in any order, or 256 sorted ones.
  int64_t block_size;
};

void quantize(const Blocks& out, const at::Tensor& values);
void dequantize(const at::Tensor& out, const Blocks& blocks);

}  // namespace torch_vk::kernels
