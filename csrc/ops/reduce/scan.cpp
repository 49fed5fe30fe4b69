// Running sums, products and extrema.
#include "kernels/reduce/scan.h"

#include <ATen/native/Resize.h>
#include <ATen/ops/cumprod_meta.h>
#include <ATen/ops/cumsum_meta.h>

#include "backend/tensor.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::Scan;

void cumsum(const Tensor& self, int64_t dim, std::optional<at::ScalarType> /*dtype*/, const Tensor& out) {
  kernels::cumsum(out, self, dim);
}

void cumprod(const Tensor& self, int64_t dim, std::optional<at::ScalarType> /*dtype*/, const Tensor& out) {
  static const Scan whole("cumprod", {.identity = "1", .combine = "mul(a, b)"});
  static const Scan inexact("cumprod_inexact", {.multiplies = true});
  (c10::isIntegralType(out.scalar_type(), /*includeBool=*/true) ? whole : inexact)(out, self, dim);
}

// Of equal values the last wins.
void cummax(const Tensor& self, Tensor& values, Tensor& indices, int64_t dim) {
  static const Scan kernel("cummax", {.identity = "LOWEST",
                                      .combine = "wins_max(a, b)",
                                      .chooses = true,
                                      .dtypes = kReals,
                                      .library = "lib/order.glsl"});
  kernel(values, self, dim, indices);
}

void cummin(const Tensor& self, Tensor& values, Tensor& indices, int64_t dim) {
  static const Scan kernel("cummin", {.identity = "HIGHEST",
                                      .combine = "wins_min(a, b)",
                                      .chooses = true,
                                      .dtypes = kReals,
                                      .library = "lib/order.glsl"});
  kernel(values, self, dim, indices);
}

Tensor& logcumsumexp_out(const Tensor& self, int64_t dim, Tensor& out) {
  static const Scan kernel(
      "logcumsumexp",
      {.identity = "-INFINITY", .combine = "logaddexp(a, b)", .transcendental = true, .dtypes = kInexacts});
  check_same_device("logcumsumexp", {&self, &out});
  at::native::resize_output(out, self.sizes());
  kernel(out, self, dim);
  return out;
}

Tensor logcumsumexp(const Tensor& self, int64_t dim) {
  Tensor out = empty(self.sizes(), self.options());
  return logcumsumexp_out(self, dim, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_cumsum>(m, "cumsum", "cumsum.out", cumsum);
  structured<at::meta::structured_cumprod>(m, "cumprod", "cumprod.out", cumprod);
  m.impl("_logcumsumexp", logcumsumexp);
  m.impl("_logcumsumexp.out", logcumsumexp_out);
  m.impl("_cummax_helper", cummax);
  m.impl("_cummin_helper", cummin);
}

}  // namespace torch_vk::ops
