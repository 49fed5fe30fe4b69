// The capabilities that only buy speed, and that are therefore hidden where they prove wrong or slow.
#pragma once

#include <string>

#include "runtime/capabilities.h"

namespace torch_vk::kernels::tuning {

// A set of the flags below. Of several that a fault could be due to, the lowest is given up first.
using Features = uint32_t;

constexpr Features kBFloat16Matrices = 1 << 0;
constexpr Features kInt8Matrices = 1 << 1;
constexpr Features kFloat16Matrices = 1 << 2;
constexpr Features kBFloat16Dot = 1 << 3;
constexpr Features kInt8Dot = 1 << 4;
constexpr Features kFloat16Dot = 1 << 5;
constexpr Features kFloat16 = 1 << 6;
constexpr Features kDenormals = 1 << 7;

constexpr Features kMatrices = kBFloat16Matrices | kInt8Matrices | kFloat16Matrices;

Features features_of(const runtime::Capabilities& capabilities);

// Also hides whatever is built on them.
void hide(runtime::Capabilities& capabilities, Features features);

// For a message: "float16 matrices, int8 dot products".
std::string names_of(Features features);

}  // namespace torch_vk::kernels::tuning
