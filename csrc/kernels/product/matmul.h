// Batched matrix products, for any strides and dtype.
#pragma once

#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

// out = epilogue(a @ b). The two operands have one dtype, and `out` may have another. It shares no element with them.
void matmul(Matrices out, Matrices a, Matrices b, const Epilogue& epilogue = {});

// The same, but never at a lowered precision.
void exact_matmul(Matrices out, Matrices a, Matrices b, const Epilogue& epilogue = {});

}  // namespace torch_vk::kernels
