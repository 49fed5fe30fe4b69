// The tiled product that matmul and convolution share: out(m, n) = the sum over k of a(m, k) * b(n, k).
// Each of them says in its shader where the elements are; see product.glsl.
#pragma once

#include <c10/util/FunctionRef.h>

#include "kernels/product/epilogue.h"

namespace torch_vk::kernels {

// A thread fetches an operand one vector at a time: this many elements along one axis, which make 16 bytes.
inline int64_t vector_width(c10::ScalarType dtype) { return 16 / static_cast<int64_t>(c10::elementSize(dtype)); }

// Up to this many rows, a product's time goes into reading `b` once, and the matrix-vector engine serves it.
constexpr int64_t kMatvecRows = 4;

// How an operand's vectors lie in memory.
enum class VectorAccess : uint8_t {
  whole,      // Contiguous and aligned.
  ragged,     // The same, but the last one of a row is short.
  scattered,  // Anything else: each element is loaded by itself.
};

struct ProductOperand {
  bool along_k;  // The axis of its vectors.
  VectorAccess access;
  bool conjugate = false;
};

struct Product {
  // Of the cooperative matrices that would multiply it.
  c10::ScalarType matrix_dtype() const { return in_parts ? c10::kBFloat16 : dtype; }

  c10::ScalarType dtype;   // Of the operands.
  c10::ScalarType result;  // Of the output.
  int64_t batches, m, n, k;
  ProductOperand a, b;
  bool output_in_vectors;          // Whether the output's rows consist of whole vectors.
  std::optional<int> output_axis;  // The epilogue's axis along which those lie, if it is only one.
  bool large;                      // Whether an offset may pass 32 bits.
  bool convolves = false;
  bool in_parts = false;       // Whether float32 may be multiplied in two bfloat16 parts; see reduced_precision.h.
  int64_t packed_width = 0;    // If `b` is a packed weight, its format's width.
  int position_registers = 0;  // What a thread keeps to find one vector, beyond what it would in a matrix.
  int64_t table_bytes = 0;     // The shared memory that a packed weight's decoder takes.
};

// Adds a kernel's own parameters and arguments to the product's, and declares its tensors.
using DescribeOperands = c10::function_ref<void(Launch&, Variant&, ArgumentPack&)>;

// For a kernel that places its own tiles. It may enlarge the product, to get spare ones.
struct Tiling;
using ChooseTiling = c10::function_ref<Tiling(const Capabilities&, Product&)>;

// Chooses the engine and the tile, and dispatches once, or twice if it splits the inner dimension.
void launch_product(const KernelTemplate& shader, c10::Device device, const Product& product, const Epilogue& epilogue,
                    DescribeOperands describe, ChooseTiling choose = {});

// Room for the sums over each part of a split inner dimension: [splits, batches, m, n or a little more].
at::Tensor empty_partial_sums(c10::Device device, const Product& product, int64_t splits);

// The second dispatch of a split product, which adds those in order and applies the epilogue.
void add_partial_sums(const KernelTemplate& shader, const at::Tensor& partial_sums, const Product& product,
                      const Epilogue& epilogue, DescribeOperands describe);

}  // namespace torch_vk::kernels
