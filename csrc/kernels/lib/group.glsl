// Reductions across the threads of a group, on subgroup shuffles where the device has them.
#ifndef GROUP_GLSL
#define GROUP_GLSL

// Declares `Type name(Type value, uint lanes)`, which combines the values of each run of `lanes` consecutive
// threads, in a fixed order, and gives the result to all of them. `lanes` is a power of two, and every thread
// of the group must make the call. A structure needs an overload of `shuffle_xor` under `#if SUBGROUP_SIZE`.
#if SUBGROUP_SIZE

#define REAL_SHUFFLE(T) \
  T shuffle_xor(T x, uint mask) { return subgroupShuffleXor(x, mask); }
FOR_EACH_REAL_VALUE(REAL_SHUFFLE)
#define COMPLEX_SHUFFLE(T, Part) \
  T shuffle_xor(T x, uint mask) { return T(shuffle_xor(x.re, mask), shuffle_xor(x.im, mask)); }
FOR_EACH_COMPLEX_VALUE(COMPLEX_SHUFFLE)

#define DEFINE_GROUP_REDUCE(name, Type, combine)                                                         \
  shared Type name##_partials[THREADS / SUBGROUP_SIZE];                                                  \
  Type name(Type value, uint lanes) {                                                                    \
    UNROLL for (uint mask = 1; mask < SUBGROUP_SIZE; mask *= 2) {                                        \
      if (mask < lanes) value = combine(value, shuffle_xor(value, mask));                                \
    }                                                                                                    \
    if (lanes <= SUBGROUP_SIZE) return value;                                                            \
    barrier();                                                                                           \
    if (gl_SubgroupInvocationID == 0) name##_partials[gl_SubgroupID] = value;                            \
    barrier();                                                                                           \
    const uint first = (thread_id() & ~(lanes - 1)) / SUBGROUP_SIZE;                                     \
    value = name##_partials[first];                                                                      \
    for (uint i = 1; i < lanes / SUBGROUP_SIZE; ++i) value = combine(value, name##_partials[first + i]); \
    return value;                                                                                        \
  }

#else

#define DEFINE_GROUP_REDUCE(name, Type, combine)                                                    \
  shared Type name##_partials[THREADS];                                                             \
  Type name(Type value, uint lanes) {                                                               \
    const uint thread = thread_id();                                                                \
    barrier();                                                                                      \
    name##_partials[thread] = value;                                                                \
    for (uint step = lanes / 2; step > 0; step /= 2) {                                              \
      barrier();                                                                                    \
      if ((thread & (lanes - 1)) < step) {                                                          \
        name##_partials[thread] = combine(name##_partials[thread], name##_partials[thread + step]); \
      }                                                                                             \
    }                                                                                               \
    barrier();                                                                                      \
    return name##_partials[thread & ~(lanes - 1)];                                                  \
  }

#endif
#endif
