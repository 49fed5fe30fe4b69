// What the kernels that `torch.compile` generates are built on; see torch_vk/_inductor/codegen/program.py.
// A thread works on vectors of WIDTH neighbouring elements, STEPS vectors at a time.
#ifndef FUSED_GLSL
#define FUSED_GLSL

#include "lib/bounds.glsl"
#include "lib/fused_arithmetic.glsl"

#if LARGE
#define Index int64_t
#define UnsignedIndex uint64_t
#else
#define Index int
#define UnsignedIndex uint
#endif

// For operands that are not negative, where they are cheaper than floor_div and remainder.
int quotient(int a, int b) { return int(uint(a) / uint(b)); }
int modulo(int a, int b) { return int(uint(a) % uint(b)); }
int64_t quotient(int64_t a, int64_t b) { return int64_t(uint64_t(a) / uint64_t(b)); }
int64_t modulo(int64_t a, int64_t b) { return int64_t(uint64_t(a) % uint64_t(b)); }

#define EACH_STEP UNROLL for (int s = 0; s < STEPS; ++s)
#define EACH_ELEMENT UNROLL for (int e = 0; e < WIDTH; ++e)

// An offset may be negative, in a view that starts before its base.
#define load_at(pointer, offset) load(pointer, uint64_t(int64_t(offset)))
#define store_at(pointer, offset, value) store(pointer, uint64_t(int64_t(offset)), value)

// A vector is an array, of which the first `count` elements exist. An aligned vector lies within one block of memory,
// so it can be loaded whole. A load of nothing reads the tensor's first elements instead.
#define EACH_OF(values) UNROLL for (int i = 0; i < values.length(); ++i)
#define store_each(pointer, offset, count, values) \
  EACH_OF(values) if (i < (count)) store_at(pointer, (offset) + i, values[i])
#if ALIGNED
#define load_vector(pointer, offset, count, values) load(pointer, uint64_t(int64_t((count) > 0 ? (offset) : 0)), values)
#define store_whole(pointer, offset, values) store_at(pointer, offset, values)
#define store_part(pointer, offset, count, values) \
  if ((count) == values.length()) {                \
    store_at(pointer, offset, values);             \
  } else                                           \
    store_each(pointer, offset, count, values)
#else
#define load_vector(pointer, offset, count, values) \
  EACH_OF(values) values[i] = load_at(pointer, i < (count) ? (offset) + i : 0)
#define store_whole(pointer, offset, values) store_each(pointer, offset, values.length(), values)
#define store_part store_each
#endif

#endif
