#include "kernels/tuning/known_answers.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/randint.h>

#include "backend/device.h"
#include "backend/tensor.h"
#include "kernels/attention/attention.h"
#include "kernels/copy/copy.h"
#include "kernels/product/matmul.h"
#include "kernels/tuning/aside.h"
#include "kernels/tuning/choice.h"

namespace torch_vk::kernels::tuning {
namespace {

using at::Tensor;

// Sizes leave tiles partly empty, and take more than one step along the inner dimension.
class Examination {
 public:
  Examination(c10::Device device, c10::ScalarType dtype) : device_(device), dtype_(dtype) {}

  // Float16 numbers of every exponent, and the ties between them and their neighbours.
  bool converts() const {
    const Tensor bits = at::cat({at::arange(0, 0x7c00, 31, at::kShort), at::arange(0x7bfe, 0x7c02, at::kShort)});
    const Tensor magnitudes = bits.view(at::kHalf), halves = at::cat({magnitudes, -magnitudes});
    const Tensor exact = halves.to(at::kFloat), following = (halves.view(at::kShort) + 1).view(at::kHalf);
    const Tensor ties = (exact + following.to(at::kFloat)) / 2;
    const Tensor floats = at::cat({exact, ties, ties * (1 + 0x1p-22), ties * (1 - 0x1p-22), exact * 1.0005});
    const bool narrows = converts(floats, at::kHalf), widens = converts(halves, at::kFloat);
    return narrows && widens;
  }

  // A matrix is loaded by rows or by columns, and each way is other code in the driver. A wide result shows sums that
  // are kept in too few bits.
  bool multiplies() {
    const auto [left, right] = cancelling_scales(208);
    const bool by_rows = multiplies(draw({40, 208}), draw({56, 208}).t(), dtype_ == at::kChar ? at::kInt : dtype_);
    const bool by_columns = multiplies((draw({208, 48}) * left).t(), draw({208, 48}) * right, sum_dtype());
    return by_rows && by_columns;
  }

  bool attends(bool backward) {
    constexpr double kScale = 0.5;
    const auto heads = [&](int64_t length) { return draw({1, 2, length, 64}) / (kLargest + 1); };
    const Tensor query = heads(72), key = heads(88), value = heads(88), upstream = heads(72);
    const Attention inputs{.query = send(query), .key = send(key), .value = send(value), .scale = kScale};
    const AttentionResult result = attention(inputs);
    const Tensor weights = (query.matmul(key.mT()) * kScale).softmax(-1);
    if (!backward) return is_close(result.output, weights.matmul(value));

    const auto gradients = attention_backward(inputs, result, send(upstream), {true, true, true, false});
    const Tensor of_weights = upstream.matmul(value.mT());
    const Tensor of_scores = weights * (of_weights - (weights * of_weights).sum(-1, true)) * kScale;
    return is_close(gradients[0], of_scores.matmul(key)) && is_close(gradients[1], of_scores.mT().matmul(query)) &&
           is_close(gradients[2], weights.mT().matmul(upstream));
  }

 private:
  // Whole numbers up to this are exact in every dtype, and their sums here stay within float16's range.
  static constexpr int64_t kLargest = 31;

  c10::ScalarType sum_dtype() const { return dtype_ == at::kChar ? at::kInt : at::kFloat; }

  Tensor draw(c10::IntArrayRef sizes) { return at::randint(-kLargest, kLargest + 1, sizes, generator_, at::kDouble); }

  // Two columns of powers of two, whose products are all the same. They spread bfloat16 over several of the windows of
  // rescaled.glsl, and float16 into its denormal numbers, if the device promises to keep those.
  std::pair<Tensor, Tensor> cancelling_scales(int64_t length) {
    const bool denormals = dtype_ == at::kHalf && capabilities(device_).keeps_float16_denormals;
    const int64_t widest = dtype_ == at::kBFloat16 ? 60 : dtype_ == at::kHalf ? 10 : 0;
    const Tensor scales = at::randint(widest + 1, {length, 1}, generator_, at::kDouble).exp2();
    return {scales.reciprocal() * (denormals ? 0x1p-14 : 1), scales};
  }

  Tensor send(const Tensor& values) const { return values.to(dtype_).to(device_); }

  bool converts(const Tensor& values, c10::ScalarType dtype) const {
    const Tensor converted = empty(values.sizes(), at::TensorOptions(device_).dtype(dtype));
    copy(converted, values.to(device_));
    const Tensor ours = converted.cpu(), theirs = values.to(dtype);
    const Tensor same = ours.eq(theirs) & ours.signbit().eq(theirs.signbit());
    return (same | (ours.isnan() & theirs.isnan())).all().item<bool>();
  }

  bool multiplies(const Tensor& a, const Tensor& b, c10::ScalarType result) const {
    const Tensor left = send(a), right = send(b);
    const Tensor out = empty({a.size(0), b.size(1)}, left.options().dtype(result));
    exact_matmul(Matrices(out), Matrices(left), Matrices(right));
    return is_close(out, a.matmul(b));
  }

  // Matrix units need not round as IEEE 754 does, so only integers must be equal.
  static bool is_close(const Tensor& result, const Tensor& expected) {
    const c10::ScalarType dtype = result.scalar_type();
    const double tolerance = dtype == at::kHalf ? 4e-3 : dtype == at::kBFloat16 ? 3e-2 : dtype == at::kFloat ? 2e-5 : 0;
    const Tensor errors = (result.cpu().to(at::kDouble) - expected).abs();
    return errors.le(expected.abs().max() * tolerance).all().item<bool>();
  }

  c10::Device device_;
  c10::ScalarType dtype_;
  at::Generator generator_ = at::detail::createCPUGenerator();
};

}  // namespace

bool gives_known_answers(c10::DeviceIndex device, Check check, c10::ScalarType dtype) {
  const auto examine = [&] {
    // Matrix units would take the products that are meant for the dot products.
    exchange_trial(Trial{.without = check == Check::dot_product ? kMatrices : 0});
    Examination examination({kVk, device}, dtype);
    if (check == Check::conversion) return examination.converts();
    if (check == Check::dot_product || check == Check::product) return examination.multiplies();
    return examination.attends(check == Check::attention_backward);
  };
  return aside(device, [&] {
    rehearse([&] { examine(); });
    return examine();
  });
}

}  // namespace torch_vk::kernels::tuning
