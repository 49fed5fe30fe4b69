// Every shape of cooperative matrix that kernels could use on a device. Its capabilities name only the largest.
#pragma once

#include <vector>

#include "runtime/instance.h"

namespace torch_vk::runtime {

enum class MatrixType : uint8_t { float16, bfloat16, int8 };

// None for a type whose matrices the adapter's capabilities hide.
std::vector<MatrixShape> matrix_shapes(const Adapter& adapter, MatrixType type);

}  // namespace torch_vk::runtime
