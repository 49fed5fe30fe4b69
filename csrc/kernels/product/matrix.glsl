// A batch of matrices, with strides in elements. The other half is matrices.h. It follows interface.glsl.

struct Matrix {
  uint64_t address;
  uint64_t batch_stride;
  uint row_stride, column_stride;
};

Offset offset_in(Matrix matrix, uint row, uint column) {
  return Offset(row) * matrix.row_stride + Offset(column) * matrix.column_stride;
}

// The operand's vector from `at` on, which is (m or n, k). From `end` on along either axis, elements read as zero.
Vector vector_in(Matrix matrix, uint batch, uvec2 at, uvec2 end, const int along_k) {
  const Data first = advance(advance(Data(matrix.address), batch * matrix.batch_stride), offset_in(matrix, at.x, at.y));
  if (along_k != 0) return Vector(first, matrix.column_stride, at.x < end.x ? int(end.y - at.y) : 0);
  return Vector(first, matrix.row_stride, at.y < end.y ? int(end.x - at.x) : 0);
}
