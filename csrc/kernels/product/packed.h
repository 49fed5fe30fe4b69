// Products with a weight that stays packed in memory: each thread decodes what it loads.
#pragma once

#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

// A way to store a weight. Its file under formats/ is the decoder; see format.glsl.
struct WeightFormat {
  KernelTemplate shader;
  int64_t block_values, block_bytes;  // A row consists of whole blocks.
  int64_t width;                      // The most values that the decoder takes at once. At least 8.
  int64_t alignment;                  // In bytes, of what it loads within a row. At most 16.
  int64_t table_bytes = 0;            // Of shared memory.
};

// Arguments: the kernel's name, the decoder's file, and then the format's numbers.
constexpr WeightFormat weight_format(const char* name, const char* decoder, auto... numbers) {
  return {{.name = name, .file = "product/matmul.glsl", .library = decoder}, numbers...};
}

inline constexpr WeightFormat kInt4 = weight_format("matmul_int4", "product/formats/int4.glsl", 2, 1, 32, 16);
inline constexpr WeightFormat kInt4Signed =
    weight_format("matmul_int4_signed", "product/formats/int4_signed.glsl", 2, 1, 32, 16);
inline constexpr WeightFormat kInt4Tiles =
    weight_format("matmul_int4_tiles", "product/formats/int4_tiles.glsl", 128, 64, 32, 4);
inline constexpr WeightFormat kInt8 = weight_format("matmul_int8", "product/formats/int8.glsl", 1, 1, 16, 16);
inline constexpr WeightFormat kE4m3 = weight_format("matmul_e4m3", "product/formats/float8_e4m3fn.glsl", 1, 1, 16, 16);
inline constexpr WeightFormat kE5m2 = weight_format("matmul_e5m2", "product/formats/float8_e5m2.glsl", 1, 1, 16, 16);
inline constexpr WeightFormat kTable4 =
    weight_format("matmul_table4", "product/formats/table4.glsl", 2, 1, 32, 16, (16 + 256) * 4);
inline constexpr WeightFormat kQ8_0 = weight_format("matmul_q8_0", "product/formats/q8_0.glsl", 32, 34, 16, 2);
inline constexpr WeightFormat kQ4_0 = weight_format("matmul_q4_0", "product/formats/q4_0.glsl", 32, 18, 32, 2);
inline constexpr WeightFormat kQ4K = weight_format("matmul_q4_k", "product/formats/q4_k.glsl", 256, 144, 32, 16);
inline constexpr WeightFormat kQ5K = weight_format("matmul_q5_k", "product/formats/q5_k.glsl", 256, 176, 16, 16);
inline constexpr WeightFormat kQ6K = weight_format("matmul_q6_k", "product/formats/q6_k.glsl", 256, 210, 16, 2);

// The operator must check that the tensors' shapes fit the format, as the kernel trusts them.
struct PackedWeight {
  int64_t rows() const { return codes.size(0); }
  int64_t columns() const { return codes.size(1) / format->block_bytes * format->block_values; }

  const WeightFormat* format;
  at::Tensor codes;                        // A matrix of bytes whose rows are contiguous.
  c10::SmallVector<at::Tensor, 5> scales;  // What else the decoder reads, with any dtype. All but rows' are contiguous.
  int64_t block_size = 1;                  // Values for each scale: a multiple of the width, or 0 for a row's.
};

// out = epilogue(a @ weight^T), or if `transposed` epilogue(a @ weight), for a floating-point `a`.
void packed_matmul(const Matrices& out, const Matrices& a, const PackedWeight& weight, bool transposed,
                   const Epilogue& epilogue = {});

at::Tensor unpack_weight(const PackedWeight& weight, c10::ScalarType dtype);

}  // namespace torch_vk::kernels
