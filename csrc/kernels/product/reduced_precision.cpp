#include "kernels/product/reduced_precision.h"

#include <ATen/Context.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/launch/launch.h"

namespace torch_vk::kernels {

int bfloat16_terms(const at::Tensor& operand, int64_t reuse) {
  // Below this, converting the operands costs more than the matrix units save.
  constexpr int64_t kWorthwhile = 256;
  if (operand.scalar_type() != at::kFloat || reuse < kWorthwhile) return 0;
  if (!capabilities(operand.device()).bfloat16_matrix) return 0;
  // ATen's gradients of factorizations ask for whole float32 products in this way.
  if (at::NoTF32Guard::should_disable_tf32()) return 0;
  // The setting writes both backends' switches, and only the CPU's tells "medium" from "high".
  const auto precision = [](at::Float32Backend backend) {
    return at::globalContext().float32Precision(backend, at::Float32Op::MATMUL);
  };
  if (precision(at::Float32Backend::CUDA) != at::Float32Precision::TF32) return 0;
  return precision(at::Float32Backend::MKLDNN) == at::Float32Precision::BF16 ? 1 : 3;
}

void write_bfloat16_terms(const at::Tensor& terms, const at::Tensor& source, int64_t dim, Side side) {
  const int64_t length = source.size(dim);
  if (terms.size(dim) == length) return copy(terms, source);

  // An infinity must meet only the other operand's high part: its low part may be zero, or of the other sign.
  static const Elementwise split("split_float32",
                                 "high = narrow(Output0, x); const bool finite = isfinite(high);"
                                 "high_again = finite ? high : 0; low = finite ? x - high : 0;",
                                 {.inputs = {"x"}, .outputs = {"high", "high_again", "low"}, .keep_dtypes = true});
  const auto term = [&](int64_t index) { return terms.narrow(dim, index * length, length); };
  auto iter = at::TensorIteratorConfig()
                  .check_all_same_dtype(false)
                  .add_owned_output(term(0))
                  .add_owned_output(term(side == Side::left ? 1 : 2))
                  .add_owned_output(term(side == Side::left ? 2 : 1))
                  .add_const_input(source)
                  .build();
  split(iter);
}

at::Tensor to_bfloat16_terms(const Matrices& operand, int terms, Side side) {
  const at::Tensor source = operand.view();
  const int64_t rows = operand.rows, columns = operand.columns;
  // Keeps the operand's orientation, and aligns its lines.
  const bool along_rows = operand.column_stride <= operand.row_stride;
  const int64_t pitch = round_up(along_rows ? terms * columns : rows, 64);
  const std::array<int64_t, 3> strides = along_rows ? std::array<int64_t, 3>{rows * pitch, pitch, 1}
                                                    : std::array<int64_t, 3>{terms * columns * pitch, 1, pitch};
  at::Tensor result =
      empty_strided({source.size(0), rows, terms * columns}, strides, source.options().dtype(at::kBFloat16));
  write_bfloat16_terms(result, source, 2, side);
  return result;
}

}  // namespace torch_vk::kernels
