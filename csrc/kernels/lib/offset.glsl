// `Offset` is the type of a count or an offset: 32 bits, or with WIDE 64, and then divisors and layouts are wide too.
// The other half is offsets.h.
#ifndef OFFSET_GLSL
#define OFFSET_GLSL

#include "lib/layout.glsl"

#if WIDE

#define Offset uint64_t
#define SignedOffset int64_t

struct WideDivisor {
  uint64_t value;
};
#define Divisor WideDivisor

// The division takes about a hundred instructions, and the commonest quotients need none.
Offset quotient(Offset n, Divisor divisor) {
  if (n < divisor.value) return 0;
  if (divisor.value == 1) return n;
  return n / divisor.value;
}

Offset split(inout Offset n, Divisor divisor) {
  const Offset whole = n;
  n = quotient(n, divisor);
  return whole - n * divisor.value;
}

Offset ceil_div(Offset a, Offset b) { return (a + b - 1) / b; }

#undef DEFINE_LAYOUT
#define DEFINE_LAYOUT(Name, CAPACITY, OPERANDS)                                                         \
  struct Name##Dimension {                                                                              \
    Divisor size;                                                                                       \
    Offset strides[OPERANDS];                                                                           \
  };                                                                                                    \
  struct Name {                                                                                         \
    Name##Dimension dims[CAPACITY];                                                                     \
  };                                                                                                    \
  void locate(Name shape, Offset index, out Offset offsets[OPERANDS]) {                                 \
    UNROLL for (uint i = 0; i < OPERANDS; ++i) offsets[i] = 0;                                          \
    UNROLL for (uint dim = 0; dim < CAPACITY; ++dim) {                                                  \
      const Offset coordinate = dim + 1 == CAPACITY ? index : split(index, shape.dims[dim].size);       \
      UNROLL for (uint i = 0; i < OPERANDS; ++i) offsets[i] += coordinate * shape.dims[dim].strides[i]; \
    }                                                                                                   \
  }

#else

#define Offset uint
#define SignedOffset int

#endif

// The group's position along x, ready to be multiplied.
#define group_index() Offset(group_id().x)

#endif
