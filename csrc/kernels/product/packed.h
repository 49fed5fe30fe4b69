// Products with a weight that stays packed in memory: each thread decodes what it loads.
#pragma once

#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

// A way to store a weight. Its file under formats/ is the decoder; see format.glsl.
struct WeightFormat {
  KernelTemplate shader;
  int64_t width;      // The most values that the decoder takes at once: those in 16 bytes of codes, and at least 8.
  int64_t alignment;  // In bytes, of those codes within a row. At most 16.
};

constexpr WeightFormat weight_format(const char* name, const char* decoder, int64_t width, int64_t alignment = 16) {
  return {.shader = {.name = name, .file = "product/matmul.glsl", .library = decoder},
          .width = width,
          .alignment = alignment};
}

inline constexpr WeightFormat kInt8Weights = weight_format("matmul_int8", "product/formats/int8.glsl", 16);
inline constexpr WeightFormat kInt4Weights = weight_format("matmul_int4", "product/formats/int4.glsl", 32);

// The operator must check that the tensors' shapes fit the format, as the kernel trusts them.
struct PackedWeight {
  const WeightFormat& format;
  Matrices codes;                        // Bytes, with a row for each output feature.
  c10::SmallVector<Matrices, 4> scales;  // What else the decoder reads, each with any dtype and strides.
  int64_t block_size = 1;                // How many values of a row share a scale: a multiple of the format's width.
};

// out = epilogue(a @ decode(weight)^T), for a floating-point `a` that `out` does not overlap.
void packed_matmul(const Matrices& out, const Matrices& a, const PackedWeight& weight, const Epilogue& epilogue = {});

}  // namespace torch_vk::kernels
