// Matrix products. `linear` and `matmul` are ATen's compositions of these, so their gradients are too.
#include "kernels/product/matmul.h"

#include <ATen/ExpandUtils.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_addmm_activation_meta.h>
#include <ATen/ops/addmm_meta.h>
#include <ATen/ops/addmv_meta.h>
#include <ATen/ops/bmm_meta.h>
#include <ATen/ops/mm_meta.h>

#include "backend/tensor.h"
#include "kernels/launch/dtypes.h"
#include "kernels/product/product.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using kernels::Activation;
using kernels::add_scaled;
using kernels::Matrices;
using enum kernels::Dtypes;
using kernels::check_dtype;

void check_dtypes(const char* name, const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dtype() == b.dtype(), name, ": expected both operands to have the same dtype, but got ",
              a.scalar_type(), " and ", b.scalar_type());
  check_dtype(name, a.scalar_type(), kNumbers);
}

void check_addend(const char* name, const Tensor& addend, const Tensor& a, const Tensor& out) {
  check_dtypes(name, addend, a);
  TORCH_CHECK(at::is_expandable_to(addend.sizes(), out.sizes()), name, ": a bias of shape ", addend.sizes(),
              " cannot be broadcast to the product's shape ", out.sizes());
}

void product(const char* name, const Tensor& a, const Tensor& b, const Tensor& out) {
  check_dtypes(name, a, b);
  kernels::matmul(Matrices(out), Matrices(a), Matrices(b));
}

void add_product(const char* name, const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta,
                 const Scalar& alpha, const Tensor& out, Activation activation = Activation::none) {
  check_dtypes(name, a, b);
  check_addend(name, addend, a, out);
  kernels::matmul(Matrices(out), Matrices(a), Matrices(b), add_scaled(addend, alpha, beta, activation));
}

void addmm_activation(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha,
                      bool gelu, const Tensor& out) {
  check_dtype("_addmm_activation", a.scalar_type(), gelu ? kFloats : kIntegers | kFloats);
  add_product("_addmm_activation", addend, a, b, beta, alpha, out, gelu ? Activation::gelu : Activation::relu);
}

// ATen's own `meta` function copies the addend into the output, which may share memory with a factor.
struct BaddbmmMeta : at::meta::structured_bmm {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): `structured` finds it by this name.
  void meta(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& /*beta*/, const Scalar& /*alpha*/) {
    TORCH_CHECK(addend.dtype() == a.dtype(), "Input dtypes must be the same, got: input ", addend.dtype(),
                ", batch1: ", a.dtype(), ", batch2: ", b.dtype());
    at::expand_size(addend, {a.size(0), a.size(1), b.size(2)}, "baddbmm");
    structured_bmm::meta(a, b);
  }
};

// ATen has no `meta` function for this one.
struct AddbmmMeta : at::impl::MetaBase {
  void meta(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& /*beta*/, const Scalar& /*alpha*/) {
    TORCH_CHECK(a.dim() == 3, "batch1 must be a 3D tensor");
    TORCH_CHECK(b.dim() == 3, "batch2 must be a 3D tensor");
    TORCH_CHECK(a.size(0) == b.size(0), "batch1 and batch2 must have same number of batches, got ", a.size(0), " and ",
                b.size(0));
    TORCH_CHECK(a.size(2) == b.size(1), "Incompatible matrix sizes for bmm (", a.size(1), "x", a.size(2), " and ",
                b.size(1), "x", b.size(2), ")");
    set_output_raw_strided(0, {a.size(1), b.size(2)}, {}, addend.options());
  }
};

// The sum over the batch is one product, with the matrices side by side along its inner dimension.
void addbmm(const Tensor& addend, const Tensor& a, const Tensor& b, const Scalar& beta, const Scalar& alpha,
            const Tensor& out) {
  add_product("addbmm", addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta, alpha, out);
}

// Vectors are rows here, so this is out = vector @ matrix^T.
void addmv(const Tensor& addend, const Tensor& matrix, const Tensor& vector, const Scalar& beta, const Scalar& alpha,
           const Tensor& out) {
  check_dtypes("addmv", matrix, vector);
  check_addend("addmv", addend, matrix, out);
  kernels::matmul(Matrices(out), Matrices(vector), Matrices(matrix).transposed(), add_scaled(addend, alpha, beta));
}

Tensor inner_product(const char* name, const Tensor& a, const Tensor& b, bool conjugate) {
  check_same_device(name, {&a, &b});
  TORCH_CHECK(a.dim() == 1 && b.dim() == 1, "1D tensors expected, but got ", a.dim(), "D and ", b.dim(), "D tensors");
  TORCH_CHECK(a.dtype() == b.dtype(), "dot : expected both vectors to have same dtype, but found ", a.scalar_type(),
              " and ", b.scalar_type());
  check_dtype(name, a.scalar_type(), kNumbers);
  TORCH_CHECK(a.numel() == b.numel(), name,
              ": inconsistent tensor size, expected the same number of elements, but got ", a.numel(), " and ",
              b.numel());
  Tensor out = empty({}, a.options());
  kernels::matmul(Matrices(out), conjugate ? Matrices(a).conjugated() : Matrices(a), Matrices(b).transposed());
  return out;
}

Tensor dot(const Tensor& a, const Tensor& b) { return inner_product("dot", a, b, /*conjugate=*/false); }
Tensor vdot(const Tensor& a, const Tensor& b) { return inner_product("vdot", a, b, /*conjugate=*/true); }

// Row i of the result is the sum over j of coefficients[i, j] * terms[j].
Tensor linear_combination(const Tensor& terms, const Tensor& coefficients) {
  TORCH_CHECK(terms.dim() > 0 && terms.numel() > 0, "Empty tensor not supported");
  at::DimVector sizes(terms.sizes());
  sizes[0] = coefficients.size(0);
  return coefficients.to(terms.dtype()).mm(terms.reshape({terms.size(0), -1})).view(sizes);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  namespace meta = at::meta;
  structured<meta::structured_mm>(m, "mm", "mm.out", [](const auto&... all) { product("mm", all...); });
  structured<meta::structured_bmm>(m, "bmm", "bmm.out", [](const auto&... all) { product("bmm", all...); });
  structured<meta::structured_addmm>(m, "addmm", "addmm.out", [](const auto&... all) { add_product("addmm", all...); });
  structured<BaddbmmMeta>(m, "baddbmm", "baddbmm.out", [](const auto&... all) { add_product("baddbmm", all...); });
  structured<meta::structured_addmv>(m, "addmv", "addmv.out", addmv);
  structured<meta::structured__addmm_activation>(m, "_addmm_activation", "_addmm_activation.out", addmm_activation);
  structured<AddbmmMeta>(m, "addbmm", "addbmm.out", addbmm);
  m.impl("_compute_linear_combination", linear_combination);
  m.impl("_compute_linear_combination.out",
         [](const Tensor& terms, const Tensor& coefficients, Tensor& out) -> Tensor& {
           return out.add_(linear_combination(terms, coefficients));  // The CPU adds to `out` too.
         });
  m.impl("dot", dot);
  m.impl("vdot", vdot);
}

}  // namespace torch_vk::ops
