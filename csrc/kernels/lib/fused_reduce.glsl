// The reductions of the kernels that `torch.compile` generates; see torch_vk/_inductor/codegen/reducers.py.
#ifndef FUSED_REDUCE_GLSL
#define FUSED_REDUCE_GLSL

#include "lib/fused.glsl"
#include "lib/group.glsl"

// Each of these defines `name_merge`, of two states, and `name_reduce`, across a group.
#define DEFINE_FOLD(name, T, expression)          \
  T name##_merge(T a, T b) { return expression; } \
  DEFINE_GROUP_REDUCE(name##_reduce, T, name##_merge)

#if SUBGROUP_SIZE
#define DEFINE_SHUFFLE(State, shuffled) \
  State shuffle_xor(State a, uint mask) { return shuffled; }
#else
#define DEFINE_SHUFFLE(State, shuffled)
#endif

// The pooling of Chan, Golub and LeVeque (1979). A thread first sums its own samples' distances from the first of them,
// in `mean` and `squares`, which needs no division; `name_settle` makes a true state of that.
#define DEFINE_MOMENTS(name, T)                                                                                   \
  struct name {                                                                                                   \
    T mean, squares, count;                                                                                       \
  };                                                                                                              \
  DEFINE_SHUFFLE(name, name(shuffle_xor(a.mean, mask), shuffle_xor(a.squares, mask), shuffle_xor(a.count, mask))) \
  name name##_merge(name a, name b) {                                                                             \
    const T count = a.count + b.count;                                                                            \
    const T gap = b.mean - a.mean;                                                                                \
    const T shift = gap * (a.count == 0 ? T(1) : b.count / count);                                                \
    return name(a.mean + shift, a.squares + b.squares + shift * (gap * a.count), count);                          \
  }                                                                                                               \
  void name##_add(inout name a, inout T first, T x) {                                                             \
    first = a.count == 0 ? x : first;                                                                             \
    a = name(a.mean + (x - first), a.squares + (x - first) * (x - first), a.count + 1);                           \
  }                                                                                                               \
  name name##_settle(name a, T first) {                                                                           \
    const T shift = a.mean / max(a.count, T(1));                                                                  \
    return name(first + shift, maximum(a.squares - shift * a.mean, T(0)), a.count);                               \
  }                                                                                                               \
  DEFINE_GROUP_REDUCE(name##_reduce, name, name##_merge)

// NaN beats every number, and of equals the first wins. `beats` is > or <.
#define DEFINE_EXTREMUM(name, T, beats)                                                         \
  struct name {                                                                                 \
    T value;                                                                                    \
    Index position;                                                                             \
  };                                                                                            \
  DEFINE_SHUFFLE(name, name(shuffle_xor(a.value, mask), shuffle_xor(a.position, mask)))         \
  name name##_merge(name a, name b) {                                                           \
    const bool tie = a.value == b.value || isnan(a.value) && isnan(b.value);                    \
    const bool first = tie ? a.position < b.position : a.value beats b.value || isnan(a.value); \
    return name(first ? a.value : b.value, first ? a.position : b.position);                    \
  }                                                                                             \
  DEFINE_GROUP_REDUCE(name##_reduce, name, name##_merge)

#define LAST_POSITION Index(~UnsignedIndex(0) >> 1)

#endif
