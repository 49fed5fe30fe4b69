// Random choices among positions, built on sorting and searching.
#include <ATen/native/Resize.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/native/UnaryOps.h>
#include <ATen/ops/multinomial_native.h>
#include <torch/library.h>

#include <bit>
#include <cmath>

#include "backend/tensor.h"
#include "kernels/index/search.h"
#include "kernels/launch/assertion.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;

// The weights of a row sum to less than 2^kTotalBits. More bits would bias the remainder of a 63-bit draw.
constexpr int kTotalBits = 48;

// Running sums of floats, taken in parallel, need not rise, and could give an impossible category a chance.
// So the weights become integers first.
void draw_with_replacement(Tensor& out, const Tensor& self, int64_t /*samples*/,
                           std::optional<at::Generator> generator) {
  const Tensor weights = self.scalar_type() == at::kDouble ? self : self.to(at::kFloat);
  const Tensor shares = weights.div(weights.amax(-1, /*keepdim=*/true));
  kernels::assert_async(
      weights.ge(0).logical_and_(shares.eq(shares)).all(),
      "multinomial: the probabilities contain `inf`, `nan` or an element < 0, or a row of them sums to 0");
  const double scale = std::ldexp(1.0, kTotalBits - std::bit_width(static_cast<uint64_t>(self.size(-1))));
  const Tensor ends = shares.mul_(scale).to(at::kLong).cumsum_(-1);
  const Tensor draws = empty(out.sizes(), out.options()).random_(std::move(generator));
  kernels::search(kernels::Search::right, ends, draws.remainder_(ends.slice(-1, -1)), out);
}

// Ties among 63-bit keys are too rare to bias the order.
Tensor& randperm(int64_t count, std::optional<at::Generator> generator, Tensor& out) {
  TORCH_CHECK(count >= 0, "randperm: n must be non-negative, got ", count);
  at::native::check_supported_max_int_with_precision(count, out);
  at::native::resize_output(out, {count});
  return out.copy_(empty({count}, out.options().dtype(at::kLong)).random_(std::move(generator)).argsort());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("multinomial", at::native::multinomial);
  m.impl("multinomial.out", at::native::multinomial_out);
  m.impl("randperm.generator_out", randperm);
}

}  // namespace torch_vk::ops

namespace at::native {
REGISTER_PRIVATEUSE1_DISPATCH(multinomial_with_replacement_stub, &torch_vk::ops::draw_with_replacement)
}  // namespace at::native
