#include "kernels/launch/dtypes.h"

#include <cstring>
#include <optional>

namespace torch_vk::kernels {
namespace {

using c10::ScalarType;

const ShaderType* find_shader_type(ScalarType dtype) {
  static constexpr auto types = [] {
    std::array<std::optional<ShaderType>, static_cast<size_t>(ScalarType::NumOptions)> table{};
    const auto at = [&](ScalarType key) -> auto& { return table[static_cast<size_t>(key)]; };
    at(ScalarType::Bool) = ShaderType{"BOOL", "int", "KIND_BOOL", kBools};
    at(ScalarType::Byte) = ShaderType{"UINT8", "int", "KIND_UNSIGNED", kIntegers};
    at(ScalarType::UInt16) = ShaderType{"UINT16", "int", "KIND_UNSIGNED", kIntegers};
    at(ScalarType::UInt32) = ShaderType{"UINT32", "uint", "KIND_UNSIGNED", kIntegers};
    at(ScalarType::UInt64) = ShaderType{"UINT64", "uint64_t", "KIND_UNSIGNED", kIntegers};
    at(ScalarType::Char) = ShaderType{"INT8", "int", "KIND_SIGNED", kIntegers};
    at(ScalarType::Short) = ShaderType{"INT16", "int", "KIND_SIGNED", kIntegers};
    at(ScalarType::Int) = ShaderType{"INT32", "int", "KIND_SIGNED", kIntegers};
    at(ScalarType::Long) = ShaderType{"INT64", "int64_t", "KIND_SIGNED", kIntegers};
    at(ScalarType::Half) = ShaderType{"FLOAT16", "float", "KIND_FLOAT", kFloats};
    at(ScalarType::BFloat16) = ShaderType{"BFLOAT16", "float", "KIND_FLOAT", kFloats};
    at(ScalarType::Float) = ShaderType{"FLOAT32", "float", "KIND_FLOAT", kFloats};
    at(ScalarType::Double) = ShaderType{"FLOAT64", "double", "KIND_FLOAT", kFloats};
    at(ScalarType::ComplexHalf) = ShaderType{"COMPLEX32", "Complex64", "KIND_COMPLEX", kComplexes};
    at(ScalarType::ComplexFloat) = ShaderType{"COMPLEX64", "Complex64", "KIND_COMPLEX", kComplexes};
    at(ScalarType::ComplexDouble) = ShaderType{"COMPLEX128", "Complex128", "KIND_COMPLEX", kComplexes};
    return table;
  }();
  const std::optional<ShaderType>& type = types.at(static_cast<size_t>(dtype));
  return type ? &*type : nullptr;
}

template <class Value>
ScalarBits bits_of(Value value) {
  ScalarBits bits{};
  std::memcpy(bits.words.data(), &value, sizeof(value));
  return bits;
}

}  // namespace

void check_dtype(std::string_view name, ScalarType dtype, Dtypes accepted) {
  const ShaderType* type = find_shader_type(dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(type != nullptr && (type->set & accepted) != 0, '"', name, "\" not implemented for '",
                              dtype, "'");
}

const ShaderType& shader_type(ScalarType dtype) {
  const ShaderType* type = find_shader_type(dtype);
  TORCH_CHECK_NOT_IMPLEMENTED(type != nullptr, "\"vk\" cannot compute with dtype ", dtype,
                              ". Convert the tensor on the CPU first.");
  return *type;
}

ScalarBits scalar_bits(const c10::Scalar& number, ScalarType dtype) {
  switch (dtype) {
    case ScalarType::Bool:
      return bits_of<int32_t>(number.toBool());
    case ScalarType::Byte:
      return bits_of<int32_t>(number.toByte());
    case ScalarType::UInt16:
      return bits_of<int32_t>(number.toUInt16());
    case ScalarType::UInt32:
      return bits_of(number.toUInt32());
    case ScalarType::UInt64:
      return bits_of(number.toUInt64());
    case ScalarType::Char:
      return bits_of<int32_t>(number.toChar());
    case ScalarType::Short:
      return bits_of<int32_t>(number.toShort());
    case ScalarType::Int:
      return bits_of(number.toInt());
    case ScalarType::Long:
      return bits_of(number.toLong());
    case ScalarType::Double:
      return bits_of(number.toDouble());
    case ScalarType::ComplexHalf:
    case ScalarType::ComplexFloat:
      return bits_of(number.toComplexFloat());
    case ScalarType::ComplexDouble:
      return bits_of(number.toComplexDouble());
    default:
      return bits_of(number.toFloat());
  }
}

ScalarType bits_dtype(ScalarType dtype) {
  switch (c10::elementSize(dtype)) {
    case 1:
      return c10::kByte;
    case 2:
      return c10::kShort;
    case 4:
      return c10::kInt;
    default:
      return c10::kLong;
  }
}

size_t value_size(ScalarType dtype) {
  return std::max<size_t>(c10::elementSize(dtype), c10::isComplexType(dtype) ? 8 : 4);
}

}  // namespace torch_vk::kernels
