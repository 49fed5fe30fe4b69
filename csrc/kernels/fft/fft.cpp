#include "kernels/fft/fft.h"

#include <ATen/ExpandUtils.h>

#include <ranges>

#include "backend/tensor.h"
#include "kernels/fft/pass.h"
#include "kernels/launch/offsets.h"
#include "kernels/launch/powers.h"

namespace torch_vk::kernels {
namespace {

using Radices = c10::SmallVector<int64_t, 4>;

bool has_small_factors(int64_t length, int64_t capacity) {
  return c10::multiply_integers(prime_factors(length, std::min(kLargestPrime, capacity / kStridedLines))) == length;
}

// The fewest passes, with radices as even as the prime factors allow.
Radices choose_radices(int64_t length, int64_t capacity) {
  if (length <= capacity) return {length};
  const auto primes = prime_factors(length);
  for (size_t passes = 2;; ++passes) {
    Radices radices(passes, 1);
    for (const int64_t prime : primes | std::views::reverse) *std::ranges::min_element(radices) *= prime;
    if (std::ranges::max(radices) <= capacity / kStridedLines) return radices;
  }
}

int64_t capacity_for(const at::Tensor& tensor) {
  return pass_capacity(capabilities(tensor.device()), tensor.scalar_type());
}

// Complex, with the order of dimensions of `model`.
at::Tensor scratch(const at::Tensor& model, int64_t dim, int64_t length) {
  at::DimVector sizes(model.sizes());
  sizes[dim] = length;
  return empty_strided(sizes, at::infer_dense_strides(sizes, model.strides()),
                       model.options().dtype(c10::toComplexType(model.scalar_type())));
}

// The forward transform, for a length that has small factors.
void stockham(const Signals& output, const Signals& input, int64_t dim, int64_t length, double scale) {
  Pass pass{.input = input, .dim = dim, .length = length};
  for (const int64_t radix : choose_radices(length, capacity_for(output.tensor))) {
    const bool last = pass.done * radix == length;
    pass.output = last ? output : Signals{.tensor = scratch(output.tensor, dim, length)};
    pass.radix = radix;
    pass.scale = last ? scale : 1;
    run_pass(pass);
    pass.input = pass.output;
    pass.done *= radix;
  }
}

// The first half of a real signal's spectrum, in two passes of half the work: the lines of the first are real signals
// themselves, and the second needs only the first halves of their spectra.
void real_stockham(const Signals& output, const Signals& input, int64_t dim, int64_t first, int64_t second,
                   double scale) {
  const int64_t kept = first / 2 + 1;
  const at::Tensor spectra = scratch(output.tensor, dim, second * kept);
  run_pass({.input = {.tensor = input.tensor.unflatten(dim, {first, second})},
            .output = {.tensor = spectra.unflatten(dim, {second, kept}).transpose(dim, dim + 1), .real_length = first},
            .dim = dim,
            .length = first,
            .radix = first / 2,
            .paired = true});
  run_pass({.input = {.tensor = spectra},
            .output = output,
            .dim = dim,
            .length = first * second,
            .radix = second,
            .done = first,
            .halved = true,
            .scale = scale});
}

// exp(i pi n^2 / length) for |n| < length, wrapped around a vector of `padded` elements.
at::Tensor make_chirp(int64_t length, int64_t padded, const at::Tensor& model) {
  static const Kernel kernel("fft_chirp", "fft/chirp.glsl");
  struct Arguments {
    Address chirp;
    uint32_t length, padded;
  };
  const c10::ScalarType dtype = c10::toComplexType(model.scalar_type());
  at::Tensor chirp = empty({padded}, model.options().dtype(dtype));
  Launch launch(model.device());
  launch(kernel, {.threads = launch.threads(), .defines = {{"Output", dtype}, {"Real", c10::toRealValueType(dtype)}}},
         {ceil_div(padded, launch.threads())},
         Arguments{.chirp = launch.write(chirp), .length = to_uint(length), .padded = to_uint(padded)});
  return chirp;
}

// The forward transform of any length, as a convolution with a chirp (Bluestein, 1970).
void bluestein(Signals output, Signals input, int64_t dim, int64_t length, double scale) {
  // A power of two times 4, 5, 6 or 7, so that at most one stage has an odd radix.
  const int64_t padded = round_up(2 * length - 1, power_below(length / 2));

  const at::Tensor chirp = make_chirp(length, padded, output.tensor);
  const at::Tensor filter = empty({padded}, chirp.options());
  stockham({.tensor = filter}, {.tensor = chirp}, 0, padded, 1.0 / static_cast<double>(padded));

  // The inverse transform of the product is the conjugate of the forward one of its conjugate.
  const at::Tensor product = scratch(output.tensor, dim, padded);
  input.factors = output.factors = chirp;
  output.conjugate = !output.conjugate;
  stockham({.tensor = product, .conjugate = true, .factors = filter}, input, dim, padded, 1);
  stockham(output, {.tensor = product}, dim, padded, scale);
}

// Whether a signal would start beyond a 32-bit offset, here or in scratch memory, where it is up to thrice as long.
bool has_distant_signals(const at::Tensor& signals, int64_t dim, int64_t length) {
  const int64_t last_start = element_span(signals) - 1 - (signals.size(dim) - 1) * signals.stride(dim);
  return std::max(last_start, signals.numel() / signals.size(dim) * length * 3) > index_limit();
}

std::optional<int64_t> outermost_batch_dimension(const at::Tensor& signals, int64_t dim) {
  std::optional<int64_t> outermost;
  for (int64_t other = 0; other < signals.dim(); ++other) {
    if (other == dim || signals.size(other) == 1) continue;
    if (!outermost || signals.stride(other) > signals.stride(*outermost)) outermost = other;
  }
  return outermost;
}

}  // namespace

void fft(const at::Tensor& output, const at::Tensor& input, const Transform& transform) {
  if (output.numel() == 0) return;
  const auto [dim, length, inverse, scale] = transform;
  if (has_distant_signals(input, dim, length) || has_distant_signals(output, dim, length)) {
    if (const std::optional<int64_t> outer = outermost_batch_dimension(output, dim)) {
      const auto outputs = output.chunk(2, *outer), inputs = input.chunk(2, *outer);
      for (const size_t half : {0, 1}) fft(outputs[half], inputs[half], transform);
      return;
    }
  }
  // The inverse is the forward transform between two conjugations.
  const Signals from{.tensor = input, .real_length = output.is_complex() ? 0 : length, .conjugate = inverse};
  const Signals to{.tensor = output, .real_length = input.is_complex() ? 0 : length, .conjugate = inverse};
  if (!has_small_factors(length, capacity_for(output))) return bluestein(to, from, dim, length, scale);

  const bool real = !output.is_complex() || (!input.is_complex() && output.size(dim) == length / 2 + 1);
  if (real && length % 2 == 0) {
    const Radices radices = choose_radices(length / 2, capacity_for(output));
    if (radices.size() == 1) {
      return run_pass({.input = from,
                       .output = to,
                       .dim = dim,
                       .length = length,
                       .radix = length / 2,
                       .paired = true,
                       .scale = scale});
    }
    if (radices.size() == 2 && !input.is_complex() && reach(input) <= index_limit()) {
      return real_stockham(to, from, dim, 2 * radices[1], radices[0], scale);
    }
  }
  stockham(to, from, dim, length, scale);
}

}  // namespace torch_vk::kernels
