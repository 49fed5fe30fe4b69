// Products whose result is wider than an operand: half types with `out_dtype=torch.float32`, and 8-bit integers.
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>

#include "kernels/product/matmul.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::ScalarType;
using at::Tensor;
using kernels::Matrices;

// `kRank` is 2 for a matrix and 3 for a batch.
template <int64_t kRank>
at::DimVector product_sizes(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() == kRank && b.dim() == kRank, "Expected two ", kRank, "D tensors, but got ", a.dim(), "D and ",
              b.dim(), "D");
  TORCH_CHECK(a.size(-1) == b.size(-2) && (kRank == 2 || a.size(0) == b.size(0)), "Shapes ", a.sizes(), " and ",
              b.sizes(), " cannot be multiplied");
  TORCH_CHECK(a.dtype() == b.dtype(), "Expected both operands to have the same dtype, but got ", a.scalar_type(),
              " and ", b.scalar_type());
  at::DimVector sizes(a.sizes());
  sizes.back() = b.size(-1);
  return sizes;
}

template <int64_t kRank>
struct ProductMeta : at::impl::MetaBase {
  void meta(const Tensor& a, const Tensor& b, ScalarType dtype) {
    TORCH_CHECK(a.is_floating_point() && (dtype == a.scalar_type() || dtype == at::toOpMathType(a.scalar_type())),
                "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs");
    set_output_raw_strided(0, product_sizes<kRank>(a, b), {}, a.options().dtype(dtype));
  }
};

template <int64_t kRank>
struct AddProductMeta : ProductMeta<kRank> {
  void meta(const Tensor& addend, const Tensor& a, const Tensor& b, ScalarType dtype, const Scalar& /*beta*/,
            const Scalar& /*alpha*/) {
    const at::DimVector sizes = product_sizes<kRank>(a, b);
    TORCH_CHECK(at::is_expandable_to(addend.sizes(), sizes), "A bias of shape ", addend.sizes(),
                " cannot be broadcast to the product's shape ", at::IntArrayRef(sizes));
    TORCH_CHECK(addend.scalar_type() == dtype || addend.dtype() == a.dtype(),
                "self dtype must match either out_dtype or mat1 dtype");
    ProductMeta<kRank>::meta(a, b, dtype);
  }
};

struct IntegerProductMeta : at::impl::MetaBase {
  void meta(const Tensor& a, const Tensor& b) {
    TORCH_CHECK(a.scalar_type() == at::kChar, "_int_mm: expected int8 operands, but got ", a.scalar_type());
    set_output_raw_strided(0, product_sizes<2>(a, b), {}, a.options().dtype(at::kInt));
  }
};

void product(const Tensor& a, const Tensor& b, ScalarType /*dtype*/, const Tensor& out) {
  kernels::matmul(Matrices(out), Matrices(a), Matrices(b));
}

void add_product(const Tensor& addend, const Tensor& a, const Tensor& b, ScalarType /*dtype*/, const Scalar& beta,
                 const Scalar& alpha, const Tensor& out) {
  kernels::matmul(Matrices(out), Matrices(a), Matrices(b), kernels::add_scaled(addend, alpha, beta));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<ProductMeta<2>>(m, "mm.dtype", "mm.dtype_out", product);
  structured<ProductMeta<3>>(m, "bmm.dtype", "bmm.dtype_out", product);
  structured<AddProductMeta<2>>(m, "addmm.dtype", "addmm.dtype_out", add_product);
  structured<AddProductMeta<3>>(m, "baddbmm.dtype", "baddbmm.dtype_out", add_product);
  structured<IntegerProductMeta>(m, "_int_mm", "_int_mm.out", [](const Tensor& a, const Tensor& b, const Tensor& out) {
    product(a, b, at::kInt, out);
  });
}

}  // namespace torch_vk::ops
