// The pointer type of one dtype. It is included once for each dtype that a variant names.
//
// A launcher's parameter {"Input", dtype} gives the shader:
//   Input        the pointer type, for the structure of arguments
//   InputValue   the type that `load` returns and `store` takes: float for the half types, int for bool
//   InputType, InputKind, InputSize   constants for #if, such as BFLOAT16, KIND_FLOAT and 2
//
// `load(p, i)` and `store(p, i, x)` move element i. With an array of 1, 2, 4, 8 or 16 values, `load(p, i, xs)` and
// `store(p, i, xs)` move that many at once; element i must then be aligned to their size, or to 16 bytes.

struct Element {
  uint64_t address;
};

// The index is added to the 64-bit address, so a kernel may move to its slice and go on in 32 bits.
Element advance(Element p, uint64_t index) { return Element(p.address + index * ElementSize); }

// Element j of the 16 bytes in `bits`.
ElementValue unpack(Element p, uvec4 bits, uint j) {
#if ElementType == FLOAT16
  return unpackHalf2x16(bits[j / 2])[j % 2];
#elif ElementType == BFLOAT16
  return uintBitsToFloat(j % 2 == 0 ? bits[j / 2] << 16 : bits[j / 2] & 0xffff0000u);
#elif ElementType == FLOAT32
  return uintBitsToFloat(bits[j]);
#elif ElementType == FLOAT64
  return packDouble2x32(uvec2(bits[2 * j], bits[2 * j + 1]));
#elif ElementType == COMPLEX32
  return Complex64(unpackHalf2x16(bits[j]).x, unpackHalf2x16(bits[j]).y);
#elif ElementType == COMPLEX64
  return Complex64(uintBitsToFloat(bits[2 * j]), uintBitsToFloat(bits[2 * j + 1]));
#elif ElementType == COMPLEX128
  return Complex128(packDouble2x32(bits.xy), packDouble2x32(bits.zw));
#elif ElementSize == 8
  return ElementValue(packUint2x32(uvec2(bits[2 * j], bits[2 * j + 1])));
#elif ElementSize == 4
  return ElementValue(bits[j]);
#elif ElementKind == KIND_SIGNED
  return bitfieldExtract(int(bits[j * ElementSize / 4]), int(j * ElementSize % 4 * 8), ElementSize * 8);
#else
  const uint field = bitfieldExtract(bits[j * ElementSize / 4], int(j * ElementSize % 4 * 8), ElementSize * 8);
  return ElementType == BOOL ? int(field != 0) : int(field);
#endif
}

// Sets element j of `bits`, which must be zero.
void pack(Element p, inout uvec4 bits, uint j, ElementValue x) {
#if ElementType == FLOAT16
  bits[j / 2] |= float16_bits(x) << j % 2 * 16;
#elif ElementType == BFLOAT16
  bits[j / 2] |= bfloat16_bits(x) << j % 2 * 16;
#elif ElementType == FLOAT32
  bits[j] = floatBitsToUint(x);
#elif ElementType == COMPLEX32
  bits[j] = float16_bits(x.re) | float16_bits(x.im) << 16;
#elif ElementType == COMPLEX128
  bits = uvec4(unpackDouble2x32(x.re), unpackDouble2x32(x.im));
#elif ElementSize == 8
#if ElementType == FLOAT64
  const uvec2 words = unpackDouble2x32(x);
#elif ElementType == COMPLEX64
  const uvec2 words = floatBitsToUint(vec2(x.re, x.im));
#else
  const uvec2 words = unpackUint2x32(uint64_t(x));
#endif
  bits[2 * j] = words.x;
  bits[2 * j + 1] = words.y;
#elif ElementSize == 4
  bits[j] = uint(x);
#else
  const uint field = ElementType == BOOL ? uint(x != 0) : uint(x) & (1u << ElementSize * 8) - 1;
  bits[j * ElementSize / 4] |= field << j * ElementSize % 4 * 8;
#endif
}

ElementValue load(Element p, uint64_t index) { return unpack(p, load_bits(advance(p, index).address, ElementSize), 0); }

void store(Element p, uint64_t index, ElementValue x) {
  uvec4 bits = uvec4(0);
  pack(p, bits, 0, x);
  store_bits(advance(p, index).address, ElementSize, bits);
}

#define VECTOR_ACCESS(COUNT)                                                           \
  void load(Element p, uint64_t index, out ElementValue xs[COUNT]) {                   \
    const uint step = min(COUNT, 16 / ElementSize);                                    \
    UNROLL for (uint i = 0; i < COUNT; i += step) {                                    \
      const uvec4 bits = load_bits(advance(p, index + i).address, step * ElementSize); \
      UNROLL for (uint j = 0; j < step; ++j) xs[i + j] = unpack(p, bits, j);           \
    }                                                                                  \
  }                                                                                    \
  void store(Element p, uint64_t index, ElementValue xs[COUNT]) {                      \
    const uint step = min(COUNT, 16 / ElementSize);                                    \
    UNROLL for (uint i = 0; i < COUNT; i += step) {                                    \
      uvec4 bits = uvec4(0);                                                           \
      UNROLL for (uint j = 0; j < step; ++j) pack(p, bits, j, xs[i + j]);              \
      store_bits(advance(p, index + i).address, step * ElementSize, bits);             \
    }                                                                                  \
  }
VECTOR_ACCESS(1)
VECTOR_ACCESS(2)
VECTOR_ACCESS(4)
VECTOR_ACCESS(8)
VECTOR_ACCESS(16)
#undef VECTOR_ACCESS

#if ElementType == BOOL
#define CONVERT_FROM(Source) \
  ElementValue convert_value(Element p, Source x) { return int(is_nonzero(x)); }
#else
#define CONVERT_FROM(Source) \
  ElementValue convert_value(Element p, Source x) { return to_element_value(x); }
#endif
FOR_EACH_REAL_VALUE(CONVERT_FROM)
CONVERT_FROM(bool)
CONVERT_FROM(Complex64)
IF_FLOAT64(CONVERT_FROM(Complex128))
#undef CONVERT_FROM

ElementValue narrow_value(Element p, ElementValue x) {
  uvec4 bits = uvec4(0);
#if ElementType == FLOAT16
  bits.x = float16_bits_by_integers(x);  // Mesa drops a conversion to float16 and back as if it changed nothing.
#else
  pack(p, bits, 0, x);
#endif
  return unpack(p, bits, 0);
}

ElementValue scalar_value(Element p, ScalarBits x) {
#if ElementType == FLOAT16 || ElementType == BFLOAT16
  return uintBitsToFloat(x.words[0]);
#elif ElementType == COMPLEX32
  return Complex64(uintBitsToFloat(x.words[0]), uintBitsToFloat(x.words[1]));
#else
  return unpack(p, uvec4(x.words[0], x.words[1], x.words[2], x.words[3]), 0);
#endif
}
