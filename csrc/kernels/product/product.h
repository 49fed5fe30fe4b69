// The tiled product that matmul and convolution share: out(m, n) = the sum over k of a(m, k) * b(n, k).
// Each of them says in its shader where the elements are; see product.glsl.
#pragma once

#include <c10/util/FunctionRef.h>

#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

// A thread fetches an operand one vector at a time: this many elements along one axis, which make 16 bytes.
inline int64_t vector_width(c10::ScalarType dtype) { return 16 / static_cast<int64_t>(c10::elementSize(dtype)); }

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
  c10::ScalarType dtype;
  int64_t batches, m, n, k;
  ProductOperand a, b;
  bool output_in_vectors;  // Whether the output's rows consist of whole vectors.
  bool large;              // Whether an offset may pass 32 bits.
};

// The first member of the kernel's arguments.
struct ProductArguments {
  Address partial_sums;
  uint32_t batches, m, n, k;
  uint32_t splits, k_per_split;
  uint32_t threads_per_output;  // Of the matrix-vector engine.
  uint32_t unused = 0;
};

// Chooses the engine and the tile, and calls `dispatch` once, or twice if it splits the inner dimension.
// The callback adds its own parameters to the variant and launches.
void plan_product(Launch& launch, c10::Device device, const Product& product,
                  c10::function_ref<void(Variant&, Grid, const ProductArguments&)> dispatch);

}  // namespace torch_vk::kernels
