// Reductions across the threads of a group, on subgroup shuffles where the device has them.
#ifndef GROUP_GLSL
#define GROUP_GLSL

// DEFINE_GROUP_REDUCE(name, Type, combine) declares two functions. Both combine in a fixed order and give the result
// to all the threads that took part. Their counts are powers of two, and every thread of the group must make the call.
//   Type name(Type value, uint lanes)               combines each run of `lanes` consecutive threads
//   Type name(Type value, uint stride, uint lanes)  combines, within such a run, the threads that are `stride` apart
// A structure needs an overload of `shuffle_xor` under `#if SUBGROUP_SIZE`.
#if SUBGROUP_SIZE

#define REAL_SHUFFLE(T) \
  T shuffle_xor(T x, uint mask) { return subgroupShuffleXor(x, mask); }
REAL_SHUFFLE(int)
REAL_SHUFFLE(uint)
REAL_SHUFFLE(float)
REAL_SHUFFLE(vec2)
REAL_SHUFFLE(uvec2)
// Shuffling 64-bit types is a feature of its own, so they go in halves.
uint64_t shuffle_xor(uint64_t x, uint mask) { return packUint2x32(shuffle_xor(unpackUint2x32(x), mask)); }
int64_t shuffle_xor(int64_t x, uint mask) { return int64_t(shuffle_xor(uint64_t(x), mask)); }
#if USES_FLOAT64
double shuffle_xor(double x, uint mask) { return packDouble2x32(shuffle_xor(unpackDouble2x32(x), mask)); }
#endif
#define COMPLEX_SHUFFLE(T, Part) \
  T shuffle_xor(T x, uint mask) { return T(shuffle_xor(x.re, mask), shuffle_xor(x.im, mask)); }
FOR_EACH_COMPLEX_VALUE(COMPLEX_SHUFFLE)

// Subgroups meet in shared memory. The lanes of each then divide that reading among them, and shuffle once more.
#define DEFINE_GROUP_REDUCE(name, Type, combine)                                            \
  shared Type name##_partials[THREADS];                                                     \
  Type name##_shuffled(Type value, uint stride, uint lanes) {                               \
    UNROLL for (uint mask = 1; mask < SUBGROUP_SIZE; mask *= 2) {                           \
      if (mask >= stride && mask < lanes) value = combine(value, shuffle_xor(value, mask)); \
    }                                                                                       \
    return value;                                                                           \
  }                                                                                         \
  Type name(Type value, uint stride, uint lanes) {                                          \
    value = name##_shuffled(value, stride, lanes);                                          \
    const uint gap = max(stride, SUBGROUP_SIZE);                                            \
    if (lanes <= gap) return value;                                                         \
    const uint thread = thread_id();                                                        \
    const uint count = lanes >> findMSB(gap);                                               \
    const uint readers = min(count, gap >> findMSB(stride));                                \
    const uint reader = (thread >> findMSB(stride)) & (readers - 1);                        \
    const uint first = thread & ~(lanes - gap);                                             \
    barrier();                                                                              \
    name##_partials[thread] = value;                                                        \
    barrier();                                                                              \
    value = name##_partials[first + reader * gap];                                          \
    for (uint i = reader + readers; i < count; i += readers) {                              \
      value = combine(value, name##_partials[first + i * gap]);                             \
    }                                                                                       \
    return name##_shuffled(value, stride, stride * readers);                                \
  }                                                                                         \
  Type name(Type value, uint lanes) { return name(value, 1, lanes); }

#else

#define DEFINE_GROUP_REDUCE(name, Type, combine)                                                   \
  shared Type name##_partials[THREADS];                                                            \
  Type name(Type value, uint stride, uint lanes) {                                                 \
    if (lanes <= stride) return value;                                                             \
    const uint thread = thread_id();                                                               \
    barrier();                                                                                     \
    name##_partials[thread] = value;                                                               \
    for (uint gap = lanes / 2; gap >= stride; gap /= 2) {                                          \
      barrier();                                                                                   \
      if ((thread & (lanes - 1)) < gap) {                                                          \
        name##_partials[thread] = combine(name##_partials[thread], name##_partials[thread + gap]); \
      }                                                                                            \
    }                                                                                              \
    barrier();                                                                                     \
    return name##_partials[thread & ~(lanes - stride)];                                            \
  }                                                                                                \
  Type name(Type value, uint lanes) { return name(value, 1, lanes); }

#endif
#endif
