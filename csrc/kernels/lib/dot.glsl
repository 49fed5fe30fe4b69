// `dot_add(a, b, sum)` adds the products of the elements in two words, for the dtype parameter `Data`: two of a half
// type summed in float32, or four of int8 summed in int32. It is one instruction where the device has that.
// The numbers are SPIR-V's. GLSL has no name for these instructions, or only in its newest compilers.
#extension GL_EXT_spirv_intrinsics : require

// clang-format off
#if DataType == FLOAT16 && HAS_FLOAT16_DOT
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6912], id = 6916)
float dot_pairs(f16vec2 a, f16vec2 b, float sum);

float dot_add(uint a, uint b, float sum) { return dot_pairs(unpackFloat2x16(a), unpackFloat2x16(b), sum); }

#elif DataType == BFLOAT16 && HAS_BFLOAT16_DOT
#extension GL_EXT_bfloat16 : require
spirv_instruction(extensions = ["SPV_VALVE_mixed_float_dot_product"], capabilities = [6914], id = 6916)
float dot_pairs(bf16vec2 a, bf16vec2 b, float sum);
spirv_instruction(id = 124)
bf16vec2 bitcast_to_pair(uint bits);

float dot_add(uint a, uint b, float sum) { return dot_pairs(bitcast_to_pair(a), bitcast_to_pair(b), sum); }

#elif DataType == INT8 && HAS_INT8_DOT
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int dot_bytes(uint a, uint b, spirv_literal int packing);

int dot_add(uint a, uint b, int sum) { return dot_bytes(a, b, 0) + sum; }
// clang-format on

#else
DataValue dot_add(uint a, uint b, DataValue sum) {
  UNROLL for (uint j = 0; j < 4 / DataSize; ++j)
    sum += unpack(Data(0ul), uvec4(a), j) * unpack(Data(0ul), uvec4(b), j);
  return sum;
}
#endif
