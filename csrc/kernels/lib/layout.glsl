// Index arithmetic without division instructions; the other half is layout.h.
#ifndef LAYOUT_GLSL
#define LAYOUT_GLSL

struct Divisor {
  uint value;
  uint shift;
  uint multiplier;
};

// `n` must be below 2^31.
uint quotient(uint n, Divisor divisor) {
  uint high, low;
  umulExtended(n, divisor.multiplier, high, low);
  return (high + n) >> divisor.shift;
}

// Returns the remainder, and leaves the quotient in `n`: peels one coordinate off a flat index.
uint split(inout uint n, Divisor divisor) {
  const uint rest = quotient(n, divisor);
  const uint coordinate = n - rest * divisor.value;
  n = rest;
  return coordinate;
}

// Declares the structure that `add_layout` fills, and `locate`, which gives each operand's offset in elements.
// The loops unroll, so the arrays are never indexed dynamically, which Intel's driver has got wrong.
#define DEFINE_LAYOUT(Name, CAPACITY, OPERANDS)                                                                    \
  struct Name {                                                                                                    \
    uint rank;                                                                                                     \
    Divisor sizes[CAPACITY > 1 ? CAPACITY - 1 : 1];                                                                \
    uint strides[CAPACITY * (OPERANDS)];                                                                           \
  };                                                                                                               \
  void locate(Name shape, uint index, out uint offsets[OPERANDS]) {                                                \
    UNROLL for (uint i = 0; i < OPERANDS; ++i) offsets[i] = 0;                                                     \
    UNROLL for (uint dim = 0; dim < CAPACITY; ++dim) {                                                             \
      if (dim == 0 || dim < shape.rank) {                                                                          \
        const bool outermost = dim + 1 == CAPACITY || dim + 1 >= shape.rank;                                       \
        const uint coordinate = outermost ? index : split(index, shape.sizes[min(dim, shape.sizes.length() - 1)]); \
        UNROLL for (uint i = 0; i < OPERANDS; ++i) offsets[i] += coordinate * shape.strides[dim * (OPERANDS) + i]; \
      }                                                                                                            \
    }                                                                                                              \
  }

#endif
