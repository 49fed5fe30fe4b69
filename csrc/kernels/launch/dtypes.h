// How kernels see PyTorch's dtypes, and which of them a kernel accepts.
#pragma once

#include <c10/core/Scalar.h>
#include <c10/core/ScalarType.h>

#include <array>
#include <string_view>

namespace torch_vk::kernels {

// Sets of dtypes, to be joined with `|`.
enum Dtypes : uint8_t {
  kBools = 1,
  kIntegers = 2,
  kFloats = 4,
  kComplexes = 8,
  kIntegrals = kBools | kIntegers,
  kReals = kIntegrals | kFloats,
  kInexacts = kFloats | kComplexes,
  kNumbers = kIntegers | kFloats | kComplexes,
  kAllDtypes = kReals | kComplexes,
};

constexpr Dtypes operator|(Dtypes a, Dtypes b) { return static_cast<Dtypes>(+a | +b); }

// Raises ATen's usual `"name" not implemented for 'Long'`.
void check_dtype(std::string_view name, c10::ScalarType dtype, Dtypes accepted);

struct ShaderType {
  const char* name;   // Of the dtype, as lib/values.glsl numbers them.
  const char* value;  // The type that a shader computes in: `float` for the half types, `int` for narrow integers.
  const char* kind;
  Dtypes set;
};

// Throws for a dtype that shaders cannot read, such as the 8-bit floats.
const ShaderType& shader_type(c10::ScalarType dtype);

// One number in a dtype's value type, for the arguments of a kernel that takes any dtype.
// The shader declares it `ScalarBits` and reads it with `scalar(Type, bits)`.
struct ScalarBits {
  std::array<uint32_t, 4> words;
};

// Throws if the number overflows the dtype. For a half type it keeps float32's range and precision.
ScalarBits scalar_bits(const c10::Scalar& number, c10::ScalarType dtype);

// An integer dtype of the same size, up to 8 bytes. Moving bits keeps NaN payloads, needs no float64, and shares
// kernels.
c10::ScalarType bits_dtype(c10::ScalarType dtype);

// The size of a dtype's value type.
size_t value_size(c10::ScalarType dtype);

}  // namespace torch_vk::kernels
