// Sums, products, counts and logical reductions.
#include "kernels/reduce/reduce.h"

#include <ATen/OpMathType.h>
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/ops/all_meta.h>
#include <ATen/ops/any_meta.h>
#include <ATen/ops/hash_tensor_meta.h>
#include <ATen/ops/mean_meta.h>
#include <ATen/ops/prod_meta.h>
#include <ATen/ops/result_type.h>
#include <ATen/ops/sum_meta.h>

#include "backend/tensor.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::OptionalIntArrayRef;
using at::Tensor;
using at::native::make_dim_mask;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::DimMask;
using kernels::fold;
using kernels::Reduce;
using kernels::reduced_count;
using OptionalDtype = std::optional<at::ScalarType>;

void sum(const Tensor& self, OptionalIntArrayRef dims, bool /*keepdim*/, OptionalDtype /*dtype*/, const Tensor& out) {
  kernels::sum(out, self, dims.value_or(c10::IntArrayRef()), out.scalar_type());
}

void mean(const Tensor& self, OptionalIntArrayRef dims, bool /*keepdim*/, OptionalDtype /*dtype*/, const Tensor& out) {
  static const Reduce kernel("mean", fold("0", "x", "add(a, b)", "div(value, convert(Common, count))",
                                          {.scalars = {"count"}, .dtypes = kInexacts}));
  const DimMask mask = make_dim_mask(dims, self.dim());
  // As on the CPU, the elements are not rounded to a half type first.
  kernel({.inputs = self,
          .dims = mask,
          .dtype = at::toOpMathType(out.scalar_type()),
          .outputs = out,
          .scalars = static_cast<double>(reduced_count(self, mask))});
}

void prod(const Tensor& self, DimMask dims, const Tensor& out) {
  static const Reduce whole("prod", fold("1", "x", "mul(a, b)", "value"));
  static const std::string keep = "s = State(p.fraction, p.exponent);", own = "Product(s.fraction, s.exponent, 0)";
  static const Reduce inexact(
      "prod_inexact", {.state = {"T fraction", "int exponent"},
                       .identity = "convert(Common, 0.5), 1",
                       .step = "const Product p = multiply(" + own + ", factor(x));" + keep,
                       .combine = "const Product p = multiply(" + own + ", Product(t.fraction, t.exponent, 0));" + keep,
                       .finish = "put(result, shifted(s.fraction, s.exponent));",
                       .library = "lib/running_product.glsl"});
  const Reduce& kernel = c10::isIntegralType(out.scalar_type(), /*includeBool=*/true) ? whole : inexact;
  kernel({.inputs = self, .dims = dims, .dtype = out.scalar_type(), .outputs = out});
}

void prod_dim(const Tensor& self, int64_t dim, bool /*keepdim*/, OptionalDtype /*dtype*/, const Tensor& out) {
  prod(self, make_dim_mask(dim, self.dim()), out);
}

Tensor prod_all(const Tensor& self, OptionalDtype dtype) {
  Tensor out = empty({}, self.options().dtype(at::native::get_dtype_from_self(self, dtype, true)));
  prod(self, DimMask().flip(), out);
  return out;
}

Tensor& nansum_out(const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype, Tensor& out) {
  static const Reduce kernel("nansum", fold("0", "x == x ? x : convert(Common, 0)", "add(a, b)", "value"));
  check_same_device("nansum", {&self, &out});
  TORCH_CHECK(!dtype || *dtype == out.scalar_type(), "nansum: provided dtype must match dtype of result. Got ",
              out.scalar_type(), " and ", *dtype, ".");
  const DimMask mask = make_dim_mask(dims, self.dim());
  at::native::resize_reduction_result(out, self, mask, keepdim, out.scalar_type());
  // An integer has no NaN left to pass over.
  const bool truncates = self.is_floating_point() && c10::isIntegralType(out.scalar_type(), /*includeBool=*/true);
  kernel({.inputs = truncates ? self.nan_to_num() : self, .dims = mask, .dtype = out.scalar_type(), .outputs = out});
  return out;
}

Tensor nansum(const Tensor& self, OptionalIntArrayRef dims, bool keepdim, OptionalDtype dtype) {
  Tensor out = empty({0}, self.options().dtype(at::native::get_dtype_from_self(self, dtype, true)));
  return nansum_out(self, dims, keepdim, dtype, out);
}

Tensor count_nonzero(const Tensor& self, c10::IntArrayRef dims) {
  static const Reduce kernel("count_nonzero", {.state = {"Offset count"},
                                               .identity = "0",
                                               .step = "s.count += uint(x);",
                                               .combine = "s.count += t.count;",
                                               .finish = "put(result, s.count);"});
  const DimMask mask = make_dim_mask(dims, self.dim());
  Tensor out = empty(at::native::shape_from_dim_mask(self, mask, false), self.options().dtype(at::kLong));
  kernel({.inputs = self, .dims = mask, .dtype = at::kBool, .outputs = out});
  return out;
}

bool equal(const Tensor& self, const Tensor& other) {
  static const Reduce kernel("equal", {.inputs = {"x", "y"},
                                       .state = {"int same"},
                                       .identity = "1",
                                       .step = "s.same &= int(x == y);",
                                       .combine = "s.same &= t.same;",
                                       .finish = "put(result, s.same);"});
  check_same_device("equal", {&self, &other});
  if (self.sizes() != other.sizes()) return false;
  if (self.numel() == 0) return true;
  if (c10::isFloat8Type(self.scalar_type())) return self.eq(other).all().item<bool>();  // A reduction cannot read them.
  const Tensor out = empty({}, self.options().dtype(at::kBool));
  kernel({.inputs = {self, other}, .dims = DimMask().flip(), .dtype = at::result_type(self, other), .outputs = out});
  return out.item<bool>();
}

Tensor trace(const Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
  return self.diagonal().sum();
}

// The exclusive or of the elements' bits, as int64 or float64.
void hash_tensor(const Tensor& self, c10::IntArrayRef dims, bool /*keepdim*/, int64_t mode, const Tensor& out) {
  static const Reduce kernel("hash_tensor", fold("0", "x", "a ^ b", "value"));
  TORCH_CHECK(mode == 0, "Unknown hash_tensor mode: ", mode);
  check_dtype("hash_tensor", self.scalar_type(), kReals);
  kernel({.inputs = self.is_floating_point() ? self.to(at::kDouble).view(at::kLong) : self,
          .dims = make_dim_mask(dims, self.dim()),
          .dtype = at::kLong,
          .outputs = out});
}

template <class Dim, class Dims, class Whole>
void register_logical(torch::Library& m, const Reduce& kernel, std::array<const char*, 6> names) {
  const auto dims = [&kernel](const Tensor& self, OptionalIntArrayRef dims, bool /*keepdim*/, const Tensor& out) {
    const DimMask mask = make_dim_mask(dims, self.dim(), /*allow_empty_dims=*/true);
    kernel({.inputs = self, .dims = mask, .dtype = at::kBool, .outputs = out});
  };
  structured<Dim>(m, names[0], names[1], dims);
  structured<Dims>(m, names[2], names[3], dims);
  structured<Whole>(m, names[4], names[5],
                    [dims](const Tensor& self, const Tensor& out) { dims(self, std::nullopt, false, out); });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_sum_dim_IntList>(m, "sum.dim_IntList", "sum.IntList_out", sum);
  structured<at::meta::structured_mean_dim>(m, "mean.dim", "mean.out", mean);
  structured<at::meta::structured_prod_dim_int>(m, "prod.dim_int", "prod.int_out", prod_dim);
  m.impl("prod", prod_all);
  m.impl("nansum", nansum);
  m.impl("nansum.out", nansum_out);
  m.impl("count_nonzero.dim_IntList", count_nonzero);
  m.impl("equal", equal);
  m.impl("trace", trace);
  structured<at::meta::structured_hash_tensor>(m, "hash_tensor", "hash_tensor.out", hash_tensor);

  static const Reduce any("any", fold("0", "x", "a | b", "value"));
  static const Reduce all("all", fold("1", "x", "a & b", "value"));
  register_logical<at::meta::structured_any_dim, at::meta::structured_any_dims, at::meta::structured_any>(
      m, any, {"any.dim", "any.out", "any.dims", "any.dims_out", "any", "any.all_out"});
  register_logical<at::meta::structured_all_dim, at::meta::structured_all_dims, at::meta::structured_all>(
      m, all, {"all.dim", "all.out", "all.dims", "all.dims_out", "all", "all.all_out"});
}

}  // namespace torch_vk::ops
