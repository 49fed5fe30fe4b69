// `torch.linalg.lstsq`, with each of the CPU's drivers. ATen's own operator allows other devices only "gels".
#include <ATen/TensorOperators.h>
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/_linalg_check_errors.h>
#include <ATen/ops/linalg_svd.h>
#include <ATen/ops/where.h>

#include <cctype>
#include <cfloat>

#include "kernels/linalg/block.h"
#include "kernels/linalg/linalg.h"
#include "kernels/linalg/reflect.h"
#include "ops/support/matrices.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::native::cloneBatchedColumnMajor;
using kernels::exact_product;

constexpr const char* kName = "torch.linalg.lstsq";

struct Solution {
  Tensor x, rank, singular_values;
};

// By a QR factorization, for matrices of full rank.
Solution solve_by_qr(const Tensor& a, const Tensor& b) {
  const bool tall = a.size(1) >= a.size(2);
  const int64_t order = std::min(a.size(1), a.size(2));
  const kernels::Reflections q = kernels::factor_qr(cloneBatchedColumnMajor(tall ? a : a.mH()));
  const Tensor r = q.vectors.slice(1, 0, order);
  if (r.numel() > 0) {
    const auto [singular, position] = r.diagonal(0, 1, 2).eq(0).max(1);
    at::_linalg_check_errors(position.add(1).mul(singular).to(at::kInt), kName, /*is_matrix=*/a.size(0) == 1);
  }
  const Tensor x = b.new_zeros({b.size(0), std::max(a.size(1), a.size(2)), b.size(2)});
  x.slice(1, 0, b.size(1)).copy_(b);
  if (tall) kernels::reflect(q, x, /*adjoint=*/true);
  kernels::solve_triangular(tall ? r : r.mH(), x.slice(1, 0, order), {.upper = tall});
  if (!tall) kernels::reflect(q, x, /*adjoint=*/false);
  return {x.slice(1, 0, a.size(2))};
}

// The solution of least norm. `a` has a matrix for each of `b`, once both are broadcast to `batch`.
Solution solve_by_svd(const Tensor& a, const Tensor& b, double rcond, c10::IntArrayRef batch) {
  const auto [u, values, vh] = at::linalg_svd(a, /*full_matrices=*/false);
  const Tensor counts = values > values.slice(-1, 0, 1) * rcond;
  const Tensor inverses = at::where(counts, values.reciprocal(), 0).unsqueeze(-1);
  const Tensor weights = exact_product(broadcast_batch(u, batch).mH(), b).mul_(broadcast_batch(inverses, batch));
  return {exact_product(broadcast_batch(vh, batch).mH(), weights), counts.sum(-1), values};
}

std::string driver_name(std::optional<std::string_view> given) {
  std::string name(given.value_or("gelsy"));
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  TORCH_CHECK(name == "gels" || name == "gelsy" || name == "gelsd" || name == "gelss", kName,
              ": parameter `driver` should be one of (gels, gelsy, gelsd, gelss)");
  return name;
}

double cutoff(const Tensor& a, std::optional<double> rcond) {
  const double epsilon = c10::toRealValueType(a.scalar_type()) == at::kFloat ? FLT_EPSILON : DBL_EPSILON;
  if (!rcond) return epsilon * static_cast<double>(std::max(a.size(-2), a.size(-1)));
  return *rcond < 0 ? epsilon : *rcond;
}

// The right-hand sides as matrices.
Tensor check_operands(const Tensor& a, const Tensor& b) {
  TORCH_CHECK(a.dim() >= 2, kName, ": input must have at least 2 dimensions.");
  TORCH_CHECK(b.dim() >= 1, kName, ": other must have at least 1 dimension.");
  TORCH_CHECK(a.dtype() == b.dtype(), kName,
              ": Expected input and other to have the same dtype, but got input's dtype ", a.scalar_type(),
              " and other's dtype ", b.scalar_type());
  TORCH_CHECK(a.dim() == b.dim() || a.dim() == b.dim() + 1, kName,
              ": input.dim() must be greater or equal to other.dim() and (input.dim() - other.dim()) <= 1");
  check_lapack_dtype("linalg_lstsq", a);
  const bool vectors = at::native::linalg_solve_is_vector_rhs(a, b);
  const int64_t rows = vectors ? -1 : -2;
  TORCH_CHECK(a.size(-2) == b.size(rows), kName, ": input.size(-2) should match other.size(", rows, ")");
  return vectors ? b.unsqueeze(-1) : b;
}

std::tuple<Tensor&, Tensor&, Tensor&, Tensor&> least_squares(const Tensor& a, const Tensor& other,
                                                             std::optional<double> rcond,
                                                             std::optional<std::string_view> given_driver, Tensor& x,
                                                             Tensor& residuals, Tensor& rank, Tensor& singular_values) {
  const Tensor sides = check_operands(a, other);
  check_same_device(kName, {&a, &other, &x, &residuals, &rank, &singular_values});
  const std::string driver = driver_name(given_driver);
  const bool by_qr = driver == "gels", reports_values = !by_qr && driver != "gelsy";
  const at::DimVector batch = at::infer_size_dimvector(batch_sizes(a), batch_sizes(sides));
  const Tensor b = broadcast_batch(sides, batch);
  const Solution found =
      by_qr ? solve_by_qr(broadcast_batch(a, batch), b) : solve_by_svd(a, b, cutoff(a, rcond), batch);

  const auto deliver = [&](const Tensor& out, const Tensor& result, const char* name) {
    at::native::checkLinalgCompatibleDtype(kName, out, result, name);
    at::native::resize_output(out, result.sizes());
    out.copy_(result);
  };
  const auto unbatched = [&](const Tensor& result) {
    at::DimVector sizes = batch;
    sizes.append(result.sizes().begin() + 1, result.sizes().end());
    return result.reshape(sizes);
  };
  // As on the CPU, only these have residuals.
  if (a.size(-2) > a.size(-1) && (by_qr || (reports_values && found.rank.eq(a.size(-1)).all().item<bool>()))) {
    const Tensor errors = exact_product(broadcast_batch(a, batch), found.x).sub_(b);
    deliver(residuals, unbatched(errors.abs().square_().sum(1)), "residuals");
  }
  deliver(x, sides.dim() > other.dim() ? unbatched(found.x).squeeze(-1) : unbatched(found.x), "solution");
  if (!by_qr) deliver(rank, found.rank, "rank");
  if (reports_values) deliver(singular_values, found.singular_values, "singular_values");
  return {x, residuals, rank, singular_values};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("linalg_lstsq.out", least_squares); }

}  // namespace torch_vk::ops
