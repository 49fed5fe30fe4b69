#include "kernels/product/matrices.h"

namespace torch_vk::kernels {

Matrices::Matrices(const at::Tensor& tensor) : tensor(&tensor), conjugate(tensor.is_conj()) {
  const auto size = [&](int64_t dim) { return tensor.dim() + dim >= 0 ? tensor.size(dim) : 1; };
  const auto stride = [&](int64_t dim) { return size(dim) > 1 ? tensor.stride(dim) : 0; };
  batches = size(-3), rows = size(-2), columns = size(-1);
  batch_stride = stride(-3), row_stride = stride(-2), column_stride = stride(-1);
}

Matrices Matrices::transposed() const {
  Matrices other = *this;
  std::swap(other.rows, other.columns);
  std::swap(other.row_stride, other.column_stride);
  return other;
}

Matrices Matrices::conjugated() const {
  Matrices other = *this;
  other.conjugate = tensor->is_complex() && !conjugate;
  return other;
}

at::Tensor Matrices::view() const {
  return tensor->as_strided({batch_stride == 0 ? 1 : batches, rows, columns},
                            {batch_stride, row_stride, column_stride});
}

bool is_large(const Matrices& matrices) {
  return matrices.rows * matrices.row_stride + matrices.columns * matrices.column_stride > INT32_MAX;
}

bool has_aligned_rows(const Matrices& matrices, int64_t width) {
  return matrices.column_stride == 1 && matrices.row_stride % width == 0 && matrices.batch_stride % width == 0 &&
         is_aligned(matrices.tensor->const_data_ptr(), width * matrices.tensor->itemsize());
}

ProductOperand classify(const Matrices& operand) {
  const int64_t width = vector_width(operand.tensor->scalar_type());
  const bool along_k = operand.rows == 1 || (operand.columns > 1 && operand.column_stride <= operand.row_stride);
  const Matrices lines = along_k ? operand : operand.transposed();
  // Along m or n, what a vector reads past the end only reaches outputs that are never written.
  const bool whole = !along_k || operand.columns % width == 0;
  return {.along_k = along_k,
          .access = !has_aligned_rows(lines, width) ? VectorAccess::scattered
                    : whole                         ? VectorAccess::whole
                                                    : VectorAccess::ragged,
          .conjugate = operand.conjugate};
}

Product describe_product(const Matrices& out, const Matrices& a) {
  const c10::ScalarType dtype = a.tensor->scalar_type(), result = out.tensor->scalar_type();
  return {.dtype = dtype,
          .result = result,
          .batches = out.batches,
          .m = out.rows,
          .n = out.columns,
          .k = a.columns,
          .a = classify(a),
          .output_in_vectors = has_aligned_rows(out, vector_width(result)) && out.columns % vector_width(dtype) == 0,
          .output_axis = 0,
          .large = is_large(out) || is_large(a)};
}

}  // namespace torch_vk::kernels
