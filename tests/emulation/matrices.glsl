// Cooperative matrices of a half type with any layout, on the subgroups of subgroups.glsl. A thread's share is one of
// GLSL's own matrices, which can be added and scaled like the real ones. Each use has another type, for the overloads.
// shaders.py defines LEFT_, RIGHT_ and SUM_ LENGTH, and PLACE(lane, element), which is `row * 16 + column`.
#undef MatrixA
#undef MatrixB
#undef MatrixSum
#define MatrixB mat4
#define MatrixSum mat2x4
#if MatrixType == BFLOAT16
#undef MatrixElement
#define MatrixElement float
#define MatrixA dmat4
#define HALF_OF(word, i) uintBitsToFloat((word) >> (i) * 16 << 16)
#else
#define MatrixA f16mat4
#define HALF_OF(word, i) unpackFloat2x16(word)[i]
#endif

#define OWN(matrix, element) matrix[(element) / 4][(element) % 4]
#define FOR_EACH_OWN(matrix) [[dont_unroll]] for (uint own = 0; own < length_of(matrix); ++own)

#define DESCRIBE(Type, LENGTH, PLACE)            \
  uint length_of(Type matrix) { return LENGTH; } \
  uint place_of(Type matrix, uint element) { return PLACE(emulated_gl_SubgroupInvocationID, element); }
DESCRIBE(MatrixA, LEFT_LENGTH, LEFT_PLACE)
DESCRIBE(MatrixB, RIGHT_LENGTH, RIGHT_PLACE)
DESCRIBE(MatrixSum, SUM_LENGTH, SUM_PLACE)

// The line of an element in memory, and how far along that line it is.
uvec2 in_memory(uint place, int order) {
  return order == ROW_MAJOR ? uvec2(place / 16, place % 16) : uvec2(place % 16, place / 16);
}

// Operands are loaded from words, from vectors of them, or from their own elements, and sums from floats.
#define DESCRIBE_ITEM(Item, count, Element, value) \
  uint elements_in(Item item) { return count; }    \
  Element element_in(Item item, uint i) { return value; }
DESCRIBE_ITEM(uint, 2, MatrixElement, HALF_OF(item, i))
DESCRIBE_ITEM(uvec2, 4, MatrixElement, HALF_OF(item[i / 2], i % 2))
DESCRIBE_ITEM(uvec4, 8, MatrixElement, HALF_OF(item[i / 2], i % 2))
DESCRIBE_ITEM(float, 1, float, item)
#if MatrixType == FLOAT16
DESCRIBE_ITEM(float16_t, 1, float16_t, item)
#endif

#define emulated_coopMatLoad(matrix, items, first, stride, order)                                       \
  FOR_EACH_OWN(matrix) {                                                                                \
    const uvec2 line = in_memory(place_of(matrix, own), order);                                         \
    const uint count = elements_in(items[0]);                                                           \
    OWN(matrix, own) = element_in(items[(first) + line.x * (stride) + line.y / count], line.y % count); \
  }

// Of a sum, into vectors of words.
#define emulated_coopMatStore(matrix, items, first, stride, order)                                           \
  FOR_EACH_OWN(matrix) {                                                                                     \
    const uvec2 line = in_memory(place_of(matrix, own), order);                                              \
    const uint count = items[0].length();                                                                    \
    items[(first) + line.x * (stride) + line.y / count][line.y % count] = floatBitsToUint(OWN(matrix, own)); \
  }

layout(constant_id = 101) const uint OPERAND_ELEMENTS = THREADS / SUBGROUP_SIZE * 2 * 256;
// Only a store is sure to round: a compiler may drop the conversions on the way through a `mat4`.
shared MatrixElement operand_elements[OPERAND_ELEMENTS];

MatrixSum emulated_coopMatMulAdd(MatrixA left, MatrixB right, MatrixSum sum) {
  const uint lefts = emulated_gl_SubgroupID * 2 * 256, rights = lefts + 256;
  barrier();
  FOR_EACH_OWN(left) operand_elements[lefts + place_of(left, own)] = MatrixElement(OWN(left, own));
  FOR_EACH_OWN(right) operand_elements[rights + place_of(right, own)] = MatrixElement(OWN(right, own));
  barrier();
  FOR_EACH_OWN(sum) {
    const uvec2 at = in_memory(place_of(sum, own), ROW_MAJOR);
    float total = OWN(sum, own);
    [[dont_unroll]] for (uint k = 0; k < MATRIX_K; ++k) {
      total += float(operand_elements[lefts + at.x * 16 + k]) * float(operand_elements[rights + k * 16 + at.y]);
    }
    OWN(sum, own) = total;
  }
  return sum;
}
