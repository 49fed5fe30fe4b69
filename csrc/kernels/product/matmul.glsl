// out = alpha * a @ b^T + beta * addend, on the tiled product. ADDEND says whether there is one, and how it is read.
// The operands have the dtype Data, and the output and the addend the dtype Result.
#include "product/interface.glsl"

#define NONE 0
#define IN_VECTORS 1

struct Matrix {
  uint64_t address;
  uint64_t batch_stride;
  uint row_stride, column_stride;
};

struct Arguments {
  ProductArguments product;
  Matrix a, b, result, addend;
  ScalarBits alpha, beta;
};
KERNEL_ARGUMENTS(Arguments);

Offset offset_in(Matrix matrix, uint row, uint column) {
  return Offset(row) * matrix.row_stride + Offset(column) * matrix.column_stride;
}

Result element(Matrix matrix, uint batch, uint row, uint column) {
  return advance(advance(Result(matrix.address), batch * matrix.batch_stride), offset_in(matrix, row, column));
}

Vector vector_of(Matrix matrix, uint rows, uint batch, uint row, uint k, const int along_k) {
  const Data first = advance(advance(Data(matrix.address), batch * matrix.batch_stride), offset_in(matrix, row, k));
  if (along_k != 0) return Vector(first, matrix.column_stride, row < rows ? int(args.product.k - k) : 0);
  return Vector(first, matrix.row_stride, k < args.product.k ? int(rows - row) : 0);
}

#if ENGINE != SUM_SPLITS
Vector vector_of_a(uint batch, uint m, uint k) { return vector_of(args.a, args.product.m, batch, m, k, A_ALONG_K); }
Vector vector_of_b(uint batch, uint n, uint k) { return vector_of(args.b, args.product.n, batch, n, k, B_ALONG_K); }
#endif

void write_output(uint batch, uint m, uint n, SumValue sums[OUTPUT_WIDTH]) {
  SumValue addends[OUTPUT_WIDTH];
#if ADDEND == IN_VECTORS
  load(element(args.addend, batch, m, n), 0, addends);
#elif ADDEND != NONE
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j)
    addends[j] = load(element(args.addend, batch, m, n + j), 0);
#endif
  UNROLL for (uint j = 0; j < OUTPUT_WIDTH; ++j) {
    SumValue x = mul(scalar(Result, args.alpha), sums[j]);
    if (ADDEND != NONE)
      x = add(x, mul(scalar(Result, args.beta), ADDEND_CONJUGATE != 0 ? conj(addends[j]) : addends[j]));
    sums[j] = OUT_CONJUGATE != 0 ? conj(x) : x;
  }
  store(element(args.result, batch, m, n), 0, sums);
}

#include "product/product.glsl"
