// `_grouped_mm`. Its gradients are ATen's formulas, which call it again.
#include <ATen/Context.h>

#include "backend/tensor.h"
#include "kernels/product/grouped.h"
#include "kernels/product/matmul.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Cut;
using kernels::Matrices;
using Optional = const std::optional<Tensor>&;

// The strides are those that PyTorch's meta function promises to compiled code: its CUDA builds pad each row.
Tensor empty_product(at::DimVector sizes, const Tensor& like) {
  const int64_t columns = sizes.back();
  const int64_t pitch = at::Context::hasCUDART() ? kernels::round_up(columns, 16 / like.element_size()) : columns;
  if (pitch == columns) return empty(sizes, like.options());
  sizes.back() = pitch;
  return empty(sizes, like.options()).narrow(-1, 0, columns).detach();
}

void check_operands(const Tensor& a, const Tensor& b, std::optional<at::ScalarType> dtype) {
  check_same_device("_grouped_mm", {&a, &b});
  const at::ScalarType type = a.scalar_type();
  TORCH_CHECK((type == at::kFloat || type == at::kHalf || type == at::kBFloat16) && b.scalar_type() == type &&
                  dtype.value_or(type) == type,
              "_grouped_mm: expected the operands and the output to be all float32, float16 or bfloat16, but got ",
              type, ", ", b.scalar_type(), " and ", dtype.value_or(type));
  TORCH_CHECK((a.dim() == 2 || a.dim() == 3) && (b.dim() == 2 || b.dim() == 3) && a.size(-1) == b.size(-2) &&
                  (a.dim() + b.dim() < 6 || a.size(0) == b.size(0)),
              "_grouped_mm: shapes ", a.sizes(), " and ", b.sizes(), " cannot be multiplied");
}

Tensor grouped_product(const Tensor& a, const Tensor& b, Optional offsets, Optional bias,
                       std::optional<at::ScalarType> dtype) {
  check_operands(a, b, dtype);
  TORCH_CHECK(!bias || !bias->defined(), "_grouped_mm: PyTorch has no bias here yet. Add it to the result.");
  const bool cuts = a.dim() == 2 || b.dim() == 2;
  TORCH_CHECK(cuts == (offsets && offsets->defined()),
              "_grouped_mm: expected offsets if, and only if, an operand has two dimensions");
  const int64_t rows = a.size(-2), columns = b.size(-1);
  if (!cuts) {
    Tensor out = empty_product({a.size(0), rows, columns}, a);
    kernels::matmul(Matrices(out), Matrices(a), Matrices(b));
    return out;
  }

  const Tensor ends = offsets->contiguous();
  check_same_device("_grouped_mm", {&a, &ends});
  const int64_t groups = a.dim() == b.dim() ? ends.numel() : (a.dim() == 3 ? a : b).size(0);
  TORCH_CHECK(ends.scalar_type() == at::kInt && ends.sizes().equals({groups}),
              "_grouped_mm: expected the offsets to be int32 of shape [", groups, "], but got ", ends.scalar_type(),
              " of shape ", ends.sizes());
  Tensor out = a.dim() == b.dim() ? empty_product({groups, rows, columns}, a) : empty_product({rows, columns}, a);
  if (groups == 0) return out.zero_();
  if (a.dim() == 3) {
    kernels::grouped_matmul(Matrices(out).transposed(), Matrices(b).transposed(), Matrices(a).transposed(), ends,
                            Cut::rows);
  } else {
    kernels::grouped_matmul(Matrices(out), Matrices(a), Matrices(b), ends, b.dim() == 3 ? Cut::rows : Cut::inner);
  }
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("_grouped_mm", grouped_product); }

}  // namespace torch_vk::ops
