// Random choices among positions, built on sorting and searching.
#include <ATen/OpMathType.h>
#include <ATen/native/Resize.h>
#include <ATen/native/TensorFactories.h>
#include <torch/library.h>

#include <bit>
#include <cmath>

#include "backend/tensor.h"
#include "kernels/elementwise/random.h"
#include "kernels/index/search.h"
#include "kernels/launch/assertion.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using Generator = std::optional<at::Generator>;

// The weights of a row sum to less than 2^kTotalBits. More bits would bias the remainder of a 63-bit draw.
constexpr int kTotalBits = 48;

// Running sums of floats, taken in parallel, need not rise, and could give an impossible category a chance.
// So the weights become integers first.
void draw_with_replacement(const Tensor& out, const Tensor& self, const Generator& generator) {
  const Tensor weights = self.scalar_type() == at::kDouble ? self : self.to(at::kFloat);
  const Tensor shares = weights.div(weights.amax(-1, /*keepdim=*/true));
  kernels::assert_async(
      weights.ge(0).logical_and_(shares.eq(shares)).all(),
      "multinomial: the probabilities contain `inf`, `nan` or an element < 0, or a row of them sums to 0");
  const double scale = std::ldexp(1.0, kTotalBits - std::bit_width(static_cast<uint64_t>(self.size(-1))));
  const Tensor ends = shares.mul_(scale).to(at::kLong).cumsum_(-1);
  const Tensor draws = empty(out.sizes(), out.options()).random_(generator);
  kernels::search(kernels::Search::right, ends, draws.remainder_(ends.slice(-1, -1)), out);
}

// The greatest weights over exponential variates win (Gumbel's trick). As logarithms in float32 they neither underflow
// nor tie, and only an impossible category has minus infinity.
void draw_without_replacement(const Tensor& out, const Tensor& self, const Generator& generator) {
  static const kernels::Distribution race(
      "multinomial", "log(T(x)) - log(-log1p(-draw))",
      {.requirement = "x >= 0 && x < INFINITY",
       .complaint = "multinomial: probability tensor contains either `inf`, `nan` or element < 0"});
  const Tensor scores = empty(self.sizes(), self.options().dtype(at::toOpMathType(self.scalar_type())));
  race({scores, self}, generator);
  const auto [best, winners] = out.size(-1) == 1 ? scores.max(-1, /*keepdim=*/true) : scores.topk(out.size(-1));
  kernels::assert_async(best.select(-1, 0).gt(-HUGE_VAL).all(),
                        "invalid multinomial distribution (sum of probabilities <= 0)");
  out.copy_(winners);
}

// The dispatcher passes generators by value.
// NOLINTBEGIN(performance-unnecessary-value-param)

Tensor& multinomial_out(const Tensor& self, int64_t samples, bool replacement, Generator generator, Tensor& out) {
  check_same_device("multinomial", {&self, &out});
  TORCH_CHECK(self.dim() == 1 || self.dim() == 2, "multinomial: prob_dist must be 1 or 2 dim, but has shape ",
              self.sizes());
  TORCH_CHECK(self.is_floating_point(),
              "multinomial only supports floating-point dtypes for input, got: ", self.scalar_type());
  TORCH_CHECK(out.scalar_type() == at::kLong, "multinomial expects Long tensor out, got: ", out.scalar_type());
  TORCH_CHECK(samples > 0, "multinomial: cannot sample n_sample <= 0 samples");
  TORCH_CHECK(replacement || samples <= self.size(-1),
              "multinomial: cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  TORCH_CHECK(self.size(-1) <= 1 << 24, "multinomial: number of categories cannot exceed 2^24");
  at::DimVector sizes(self.sizes());
  sizes.back() = samples;
  out.resize_(sizes);
  if (out.numel() == 0) return out;
  TORCH_CHECK(self.size(-1) > 0, "invalid multinomial distribution (sum of probabilities <= 0)");
  (replacement && samples > 1 ? draw_with_replacement : draw_without_replacement)(out, self, generator);
  return out;
}

Tensor multinomial(const Tensor& self, int64_t samples, bool replacement, Generator generator) {
  Tensor out = empty({0}, self.options().dtype(at::kLong));
  return multinomial_out(self, samples, replacement, std::move(generator), out);
}

// NOLINTEND(performance-unnecessary-value-param)

// Ties among 63-bit keys are too rare to bias the order.
Tensor& randperm(int64_t count, Generator generator, Tensor& out) {
  TORCH_CHECK(count >= 0, "randperm: n must be non-negative, got ", count);
  at::native::check_supported_max_int_with_precision(count, out);
  at::native::resize_output(out, {count});
  return out.copy_(empty({count}, out.options().dtype(at::kLong)).random_(std::move(generator)).argsort());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("multinomial", multinomial);
  m.impl("multinomial.out", multinomial_out);
  m.impl("randperm.generator_out", randperm);
}

}  // namespace torch_vk::ops
