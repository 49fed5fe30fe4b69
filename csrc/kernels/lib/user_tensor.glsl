// The tensors of `torch.vk.compile_shader`. Every access is checked, and only a tensor that is not `const` has `store`.
#ifndef USER_TENSOR_GLSL
#define USER_TENSOR_GLSL

#include "lib/bounds.glsl"

bool is_whole_run(uint64_t address, int64_t count, int64_t index, const uint length, const uint size) {
  return index >= 0 && index <= count - length && (uint(address) + uint(index) * size) % min(length * size, 16) == 0;
}

#define LOAD_RUN(Tensor, Value, size, LENGTH)                              \
  void load(Tensor x, int64_t index, out Value run[LENGTH]) {              \
    if (is_whole_run(x.pointer.address, x.count, index, LENGTH, size)) {   \
      load(x.pointer, uint64_t(index), run);                               \
    } else {                                                               \
      UNROLL for (int i = 0; i < LENGTH; ++i) run[i] = load(x, index + i); \
    }                                                                      \
  }

#define STORE_RUN(Tensor, Value, size, LENGTH)                             \
  void store(Tensor x, int64_t index, Value run[LENGTH]) {                 \
    if (is_whole_run(x.pointer.address, x.count, index, LENGTH, size)) {   \
      store(x.pointer, uint64_t(index), run);                              \
    } else {                                                               \
      UNROLL for (int i = 0; i < LENGTH; ++i) store(x, index + i, run[i]); \
    }                                                                      \
  }

#define READABLE_TENSOR(Tensor, Pointer, Value, size)                                    \
  struct Tensor {                                                                        \
    Pointer pointer;                                                                     \
    int64_t count;                                                                       \
    Bounds bounds;                                                                       \
  };                                                                                     \
  int64_t numel(Tensor x) { return x.count; }                                            \
  Value load(Tensor x, int64_t index) {                                                  \
    return load(x.pointer, in_bounds(x.bounds, index, x.count) ? uint64_t(index) : 0ul); \
  }                                                                                      \
  LOAD_RUN(Tensor, Value, size, 2)                                                       \
  LOAD_RUN(Tensor, Value, size, 4)                                                       \
  LOAD_RUN(Tensor, Value, size, 8)

#define WRITABLE_TENSOR(Tensor, Pointer, Value, size)                                  \
  READABLE_TENSOR(Tensor, Pointer, Value, size)                                        \
  void store(Tensor x, int64_t index, Value value) {                                   \
    if (in_bounds(x.bounds, index, x.count)) store(x.pointer, uint64_t(index), value); \
  }                                                                                    \
  STORE_RUN(Tensor, Value, size, 2)                                                    \
  STORE_RUN(Tensor, Value, size, 4)                                                    \
  STORE_RUN(Tensor, Value, size, 8)

#endif
