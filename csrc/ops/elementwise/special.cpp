// The special functions.
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/digamma_meta.h>
#include <ATen/ops/erfinv_meta.h>
#include <ATen/ops/i0_meta.h>
#include <ATen/ops/igamma_meta.h>
#include <ATen/ops/igammac_meta.h>
#include <ATen/ops/lgamma_meta.h>
#include <ATen/ops/polygamma_meta.h>
#include <ATen/ops/special_airy_ai_meta.h>
#include <ATen/ops/special_bessel_j0_meta.h>
#include <ATen/ops/special_bessel_j1_meta.h>
#include <ATen/ops/special_bessel_y0_meta.h>
#include <ATen/ops/special_bessel_y1_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_t_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_u_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_v_meta.h>
#include <ATen/ops/special_chebyshev_polynomial_w_meta.h>
#include <ATen/ops/special_entr_meta.h>
#include <ATen/ops/special_hermite_polynomial_h_meta.h>
#include <ATen/ops/special_hermite_polynomial_he_meta.h>
#include <ATen/ops/special_i0e_meta.h>
#include <ATen/ops/special_i1_meta.h>
#include <ATen/ops/special_i1e_meta.h>
#include <ATen/ops/special_laguerre_polynomial_l_meta.h>
#include <ATen/ops/special_legendre_polynomial_p_meta.h>
#include <ATen/ops/special_log_ndtr_meta.h>
#include <ATen/ops/special_modified_bessel_i0_meta.h>
#include <ATen/ops/special_modified_bessel_i1_meta.h>
#include <ATen/ops/special_modified_bessel_k0_meta.h>
#include <ATen/ops/special_modified_bessel_k1_meta.h>
#include <ATen/ops/special_ndtri_meta.h>
#include <ATen/ops/special_scaled_modified_bessel_k0_meta.h>
#include <ATen/ops/special_scaled_modified_bessel_k1_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_t_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_u_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_v_meta.h>
#include <ATen/ops/special_shifted_chebyshev_polynomial_w_meta.h>
#include <ATen/ops/special_spherical_bessel_j0_meta.h>
#include <ATen/ops/special_xlog1py_meta.h>
#include <ATen/ops/special_zeta_meta.h>
#include <ATen/ops/xlogy_meta.h>

#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using enum kernels::Dtypes;
using kernels::Elementwise;
using kernels::ElementwiseOptions;

using namespace at::meta;

constexpr const char* kGamma = "lib/special/gamma.glsl";
constexpr const char* kNormal = "lib/special/normal.glsl";
constexpr const char* kBessel = "lib/special/bessel.glsl";
constexpr const char* kPolynomial = "lib/special/polynomial.glsl";

ElementwiseOptions from(const char* library, std::vector<std::string> inputs = {"x"},
                        std::vector<std::string> scalars = {}) {
  return {.inputs = std::move(inputs), .scalars = std::move(scalars), .dtypes = kFloats, .library = library};
}

void polygamma(at::TensorIteratorBase& iter, int64_t n, const at::Tensor& /*x*/) {
  static const Elementwise first("polygamma", "trigamma(x)", from(kGamma));
  static const Elementwise higher("polygamma", "factor * zeta(s, x)", from(kGamma, {"x"}, {"s", "factor"}));
  if (n <= 1) return (n == 0 ? find_pointwise("digamma") : first)(iter);
  const double factorial = std::tgamma(n + 1);
  const bool overflows = iter.common_dtype() != at::kDouble && factorial > std::numeric_limits<float>::max();
  higher(iter, n + 1, (n % 2 == 0 ? -1 : 1) * (overflows ? INFINITY : factorial));
}

struct MvlgammaMeta : at::TensorIteratorBase {
  void meta(const at::Tensor& self, int64_t p) {
    TORCH_CHECK(self.scalar_type() != at::kBool, "The input tensor may not be a boolean tensor.");
    TORCH_CHECK(p >= 1, "p has to be greater than or equal to 1");
    build_borrowing_unary_float_op(maybe_get_output(), self);
  }
};

// One kernel, so that a half type's terms are not rounded before they cancel.
void mvlgamma(at::TensorIteratorBase& iter, const at::Tensor& /*x*/, int64_t p) {
  static const Elementwise kernel(
      "mvlgamma", R"(
      T sum = 0;
      for (int k = int(p) - 1; k >= 0; --k) sum += lgamma(x - 0.5 * k);
      y = convert(Output0, sum + p * (p - 1) * log(T(PI)) / 4);)",
      {.inputs = {"x"}, .scalars = {"p"}, .outputs = {"y"}, .dtypes = kFloats, .library = kGamma});
  kernel(iter, p);
}

// The iterator's input counts from zero.
void kaiser_window(at::TensorIteratorBase& iter, int64_t length, double beta) {
  static const Elementwise kernel(
      "kaiser_window", "bessel_i(beta * complement(div(x - middle, middle)), 0, false) / bessel_i(beta, 0, false)",
      from(kBessel, {"x"}, {"middle", "beta"}));
  kernel(iter, static_cast<double>(length - 1) / 2, beta);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  unary<structured_special_entr>(m, "special_entr", "x < 0 ? -INFINITY : x == 0 ? 0 : -x * log(x)", kFloats);
  binary<structured_xlogy_Tensor>(m, "xlogy.Tensor", "a == 0 && !isnan(b) ? 0 : a * log(b)", kFloats);
  binary<structured_special_xlog1py>(m, "special_xlog1py", "a == 0 && !isnan(b) ? 0 : a * log1p(b)", kFloats);

  pointwise<structured_lgamma>(m, "lgamma", "lgamma(x)", from(kGamma));
  pointwise<structured_digamma>(m, "digamma", "digamma(x)", from(kGamma));
  pointwise<structured_polygamma>(m, "polygamma", polygamma);
  pointwise<MvlgammaMeta>(m, "mvlgamma", mvlgamma);
  pointwise<structured_special_zeta>(m, "special_zeta", "zeta(s, q)", from(kGamma, {"s", "q"}));
  pointwise<structured_igamma>(m, "igamma", "incomplete_gamma(a, x, false)", from(kGamma, {"a", "x"}));
  pointwise<structured_igammac>(m, "igammac", "incomplete_gamma(a, x, true)", from(kGamma, {"a", "x"}));

  pointwise<structured_erfinv>(m, "erfinv", "erfinv(x)", from(kNormal));
  pointwise<structured_special_ndtri>(m, "special_ndtri", "ndtri(x)", from(kNormal));
  pointwise<structured_special_log_ndtr>(m, "special_log_ndtr", "log_ndtr(x)", from(kNormal));

  pointwise<structured_i0>(m, "i0", "bessel_i(x, 0, false)", from(kBessel));
  pointwise<structured_special_i0e>(m, "special_i0e", "bessel_i(x, 0, true)", from(kBessel));
  pointwise<structured_special_i1>(m, "special_i1", "bessel_i(x, 1, false)", from(kBessel));
  pointwise<structured_special_i1e>(m, "special_i1e", "bessel_i(x, 1, true)", from(kBessel));
  pointwise<structured_special_modified_bessel_i0>(m, "special_modified_bessel_i0", "bessel_i(x, 0, false)",
                                                   from(kBessel));
  pointwise<structured_special_modified_bessel_k0>(m, "special_modified_bessel_k0", "bessel_k(x, 0, false)",
                                                   from(kBessel));
  pointwise<structured_special_scaled_modified_bessel_k0>(m, "special_scaled_modified_bessel_k0",
                                                          "bessel_k(x, 0, true)", from(kBessel));
  pointwise<structured_special_bessel_j0>(m, "special_bessel_j0", "bessel_j(x, 0)", from(kBessel));
  pointwise<structured_special_bessel_y0>(m, "special_bessel_y0", "bessel_y(x, 0)", from(kBessel));
  pointwise<structured_special_modified_bessel_i1>(m, "special_modified_bessel_i1", "bessel_i(x, 1, false)",
                                                   from(kBessel));
  pointwise<structured_special_modified_bessel_k1>(m, "special_modified_bessel_k1", "bessel_k(x, 1, false)",
                                                   from(kBessel));
  pointwise<structured_special_scaled_modified_bessel_k1>(m, "special_scaled_modified_bessel_k1",
                                                          "bessel_k(x, 1, true)", from(kBessel));
  pointwise<structured_special_bessel_j1>(m, "special_bessel_j1", "bessel_j(x, 1)", from(kBessel));
  pointwise<structured_special_bessel_y1>(m, "special_bessel_y1", "bessel_y(x, 1)", from(kBessel));
  unary<structured_special_spherical_bessel_j0>(m, "special_spherical_bessel_j0",
                                                "isinf(x) ? 0 : x == 0 ? 1 : sin(x) / x", kFloats);
  pointwise<structured_special_airy_ai>(m, "special_airy_ai", "airy_ai(x)", from(kBessel));
  at::native::kaiser_window_stub.set_privateuse1_dispatch_ptr(kaiser_window);

  const ElementwiseOptions polynomial = from(kPolynomial, {"x", "n"});
  pointwise<structured_special_chebyshev_polynomial_t>(m, "special_chebyshev_polynomial_t", "chebyshev(x, n, 1, 0)",
                                                       polynomial);
  pointwise<structured_special_shifted_chebyshev_polynomial_t>(m, "special_shifted_chebyshev_polynomial_t",
                                                               "chebyshev(2 * x - 1, n, 1, 0)", polynomial);
  pointwise<structured_special_chebyshev_polynomial_u>(m, "special_chebyshev_polynomial_u", "chebyshev(x, n, 2, 0)",
                                                       polynomial);
  pointwise<structured_special_shifted_chebyshev_polynomial_u>(m, "special_shifted_chebyshev_polynomial_u",
                                                               "chebyshev(2 * x - 1, n, 2, 0)", polynomial);
  pointwise<structured_special_chebyshev_polynomial_v>(m, "special_chebyshev_polynomial_v", "chebyshev(x, n, 2, -1)",
                                                       polynomial);
  pointwise<structured_special_shifted_chebyshev_polynomial_v>(m, "special_shifted_chebyshev_polynomial_v",
                                                               "chebyshev(2 * x - 1, n, 2, -1)", polynomial);
  pointwise<structured_special_chebyshev_polynomial_w>(m, "special_chebyshev_polynomial_w", "chebyshev(x, n, 2, 1)",
                                                       polynomial);
  pointwise<structured_special_shifted_chebyshev_polynomial_w>(m, "special_shifted_chebyshev_polynomial_w",
                                                               "chebyshev(2 * x - 1, n, 2, 1)", polynomial);
  pointwise<structured_special_hermite_polynomial_h>(m, "special_hermite_polynomial_h", "hermite(x, n, 2)", polynomial);
  pointwise<structured_special_hermite_polynomial_he>(m, "special_hermite_polynomial_he", "hermite(x, n, 1)",
                                                      polynomial);
  pointwise<structured_special_laguerre_polynomial_l>(m, "special_laguerre_polynomial_l", "laguerre(x, n)", polynomial);
  pointwise<structured_special_legendre_polynomial_p>(m, "special_legendre_polynomial_p", "legendre(x, n)", polynomial);
}

}  // namespace torch_vk::ops
