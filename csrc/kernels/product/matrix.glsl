// A batch of matrices, with strides in elements. The other half is matrices.h.
#ifndef MATRIX_GLSL
#define MATRIX_GLSL

struct Matrix {
  uint64_t address;
  uint64_t batch_stride;
  uint row_stride, column_stride;
};

#endif
