// How the matrix-vector engine divides a product among threads.
#pragma once

#include "kernels/product/tiles.h"

namespace torch_vk::kernels {

// Whether the product's time goes into reading `b` once, and its operands lie as the engine needs.
bool suits_matvec(const Product& product);

Tiling matvec_tiling(const Capabilities& capabilities, const Product& product);

}  // namespace torch_vk::kernels
