// The matrix exponential: a Taylor polynomial of the matrix over a power of two, squared that many times.
#include <ATen/OpMathType.h>
#include <ATen/native/LinearAlgebraUtils.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "backend/tensor.h"
#include "kernels/product/matmul.h"
#include "ops/support/matrices.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Matrices;

// The polynomial is one in A^4, whose coefficients are cubics in A (Paterson and Stockmeyer, 1973).
constexpr int64_t kPowers = 4;
constexpr int64_t kCubics = 5;

// The 1-norm up to which even degree 18 is exact to the dtype's precision (Bader, Blanes and Casas, 2019).
double largest_norm(const Tensor& a) { return c10::toRealValueType(a.scalar_type()) == at::kDouble ? 1.09 : 3.01; }

void multiply(const Tensor& out, const Tensor& a, const Tensor& b) {
  kernels::exact_matmul(Matrices(out), Matrices(a), Matrices(b));
}

Tensor inverse_factorials(const at::TensorOptions& options) {
  const Tensor values = at::empty({kCubics * kPowers}, at::kDouble);
  double value = 1;
  for (int64_t k = 0; k < values.numel(); value /= static_cast<double>(++k)) values.data_ptr<double>()[k] = value;
  return values.to(options.dtype()).to(options.device(), /*non_blocking=*/true).view({kCubics, kPowers});
}

Tensor taylor_polynomial(const Tensor& a) {
  const Tensor powers = empty({kPowers + 1, a.size(0), a.size(1), a.size(2)}, a.options());
  powers[0].zero_().diagonal(0, 1, 2).fill_(1);
  powers[1].copy_(a);
  for (int64_t k = 2; k <= kPowers; ++k) multiply(powers[k], powers[k - 1], powers[1]);

  const Tensor cubics = empty({kCubics, a.size(0), a.size(1), a.size(2)}, a.options());
  multiply(cubics.flatten(1), inverse_factorials(a.options()), powers.narrow(0, 0, kPowers).flatten(1));
  for (int64_t k = kCubics - 1; k > 0; --k) {
    const Tensor sum = cubics[k - 1];
    kernels::exact_matmul(Matrices(sum), Matrices(cubics[k]), Matrices(powers[kPowers]),
                          kernels::add_bias(kernels::EpilogueOperand(sum)));
  }
  return cubics[0].clone();
}

Tensor matrix_exp(const Tensor& self) {
  at::native::squareCheckInputs(self, "linalg.matrix_exp");
  at::native::checkFloatingOrComplex(self, "linalg.matrix_exp");
  if (self.numel() == 0) return self.clone();
  if (self.size(-1) == 1) return self.exp();

  const Tensor a = as_batch(self).to(at::toOpMathType(self.scalar_type()));
  const Tensor norms = a.abs().sum(1, /*keepdim=*/true).amax(2, /*keepdim=*/true);
  // A matrix that is not finite gets NaN here, and so in all its result.
  const Tensor squarings = norms.div(largest_norm(a)).log2_().ceil_().clamp_min_(0).add_(norms.mul(0));
  Tensor result = taylor_polynomial(a.mul(squarings.neg().exp2_()));
  const Tensor square = empty(a.sizes(), a.options());
  const auto most = squarings.nan_to_num(0).max().item<int64_t>();
  for (int64_t done = 0; done < most; ++done) {
    multiply(square, result, result);
    at::where_out(result, squarings.gt(done), square, result);
  }
  return result.view_as(self).to(self.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { m.impl("linalg_matrix_exp", matrix_exp); }

}  // namespace torch_vk::ops
