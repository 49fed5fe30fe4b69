#include "kernels/fft/pass.h"

#include <ATen/ExpandUtils.h>

#include <numeric>
#include <ranges>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/layout.h"
#include "kernels/launch/powers.h"

namespace torch_vk::kernels {
namespace {

constexpr size_t kBatchRank = 3;
// Larger primes are summed term by term.
constexpr int64_t kLargestButterfly = 8;
// With one butterfly of the largest radix each, threads hold all their loads in flight at once.
constexpr int64_t kElementsPerThread = kLargestButterfly;
constexpr int64_t kMostThreads = 512;
// What a group holds unless its lines need more. Small groups overlap one's loads with another's arithmetic.
constexpr int64_t kUsualBytes = 16 << 10;

// Mirror pass.glsl.
enum Flag : uint8_t { kConjugate = 1, kHasFactors = 2, kAcrossLines = 4, kHalved = 8 };
constexpr int kFlagBits = 4;  // The input's flags come first, then the output's.

struct SideArguments {
  Address data, factors;
  int64_t stride;
  uint32_t size, real_length;
  Divisor walk;
  uint32_t unused = 0;
};

struct PassArguments {
  SideArguments input, output;
  ScalarBits scale;
  uint64_t stages;
  FixedLayout<kBatchRank, 2> batch;
  Divisor inner, lines_per_signal, done;
  uint32_t flags, radix;
  uint32_t line_count, lines_per_group, pitch;
};

struct BatchDimension {
  int64_t size = 1;
  std::array<int64_t, 2> strides{};  // Of the input and the output.
};

// The dimensions that are not transformed, innermost first, and merged where both tensors allow it.
c10::SmallVector<BatchDimension, kBatchRank> batch_dimensions(const Pass& pass) {
  const at::Tensor &input = pass.input.tensor, &output = pass.output.tensor;
  at::DimVector order(output.dim());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t dim) { return output.stride(dim); });
  c10::SmallVector<BatchDimension, kBatchRank> merged;
  for (const int64_t dim : order) {
    if (dim == pass.dim || output.size(dim) == 1) continue;
    const BatchDimension next{.size = output.size(dim), .strides = {input.stride(dim), output.stride(dim)}};
    const auto continues = [&](int side) {
      return merged.back().size * merged.back().strides[side] == next.strides[side];
    };
    if (!merged.empty() && continues(0) && continues(1)) {
      merged.back().size *= next.size;
    } else {
      merged.push_back(next);
    }
  }
  if (merged.empty()) merged.emplace_back();
  return merged;
}

// A byte for each stage's radix, the first lowest: eights, what is left of the twos, and the other primes.
uint64_t choose_stages(int64_t radix) {
  const int twos = std::countr_zero(to_uint(radix));
  c10::SmallVector<int64_t, 8> stages(twos / 3, 8);
  if (twos % 3 != 0) stages.push_back(1 << twos % 3);
  stages.append(prime_factors(radix >> twos));
  TORCH_INTERNAL_ASSERT(c10::multiply_integers(stages) == radix && stages.size() <= 8);
  uint64_t packed = 0;
  for (const int64_t stage : stages | std::views::reverse) packed = packed << 8 | stage;
  return packed;
}

// The surplus is padding, which spreads strided accesses over the banks.
constexpr int64_t buffer_elements(int64_t capacity) { return capacity + capacity / 8; }

int64_t complex_size(c10::ScalarType dtype) {
  return static_cast<int64_t>(c10::elementSize(c10::toComplexType(dtype)));
}

int64_t group_capacity(const Capabilities& capabilities, const Pass& pass) {
  const at::Tensor& output = pass.output.tensor;
  const bool is_strided = (!pass.paired && pass.radix < pass.length) || pass.input.tensor.stride(pass.dim) > 1 ||
                          output.stride(pass.dim) > 1;
  const int64_t needed = power_above(pass.radix * (is_strided ? kStridedLines : 1));
  return std::min(std::max(needed, kUsualBytes / complex_size(output.scalar_type())),
                  pass_capacity(capabilities, output.scalar_type()));
}

}  // namespace

c10::SmallVector<int64_t, 32> prime_factors(int64_t number, int64_t largest) {
  c10::SmallVector<int64_t, 32> primes;
  for (int64_t factor = 2; factor <= std::min(number, largest); ++factor) {
    for (; number % factor == 0; number /= factor) primes.push_back(factor);
  }
  return primes;
}

int64_t pass_capacity(const Capabilities& capabilities, c10::ScalarType dtype) {
  const auto shared_bytes = [&](int64_t threads) {
    return (buffer_elements(threads * kElementsPerThread) + kLargestPrime) * complex_size(dtype) + threads * 12;
  };
  int64_t threads = std::min(power_below(capabilities.max_threads), kMostThreads);
  while (shared_bytes(threads) > capabilities.shared_memory_bytes) threads /= 2;
  return threads * kElementsPerThread;
}

void run_pass(const Pass& pass) {
  static const Kernel kernel("fft", "fft/pass.glsl");
  const at::Tensor &input = pass.input.tensor, &output = pass.output.tensor;
  const auto dimensions = batch_dimensions(pass);
  if (dimensions.size() > kBatchRank) {
    Pass simpler = pass;
    simpler.input.tensor =
        empty_strided(input.sizes(), at::infer_dense_strides(input.sizes(), output.strides()), input.options());
    copy(simpler.input.tensor, input);
    return run_pass(simpler);
  }

  Launch launch(output.device());
  const int64_t capacity = group_capacity(launch.capabilities(), pass);
  const int64_t threads = capacity / kElementsPerThread;
  const int64_t lines_per_signal = pass.paired ? 1 : pass.halved ? pass.done / 2 + 1 : pass.length / pass.radix;
  const int64_t line_count = output.numel() / output.size(pass.dim) * lines_per_signal;
  const int64_t pitch = (pass.radix + pass.radix / 16) | 1;
  // Few lines are spread over the device, but never so thinly that threads idle.
  const int64_t spread = std::max(ceil_div(line_count, launch.capabilities().compute_units), threads * 2 / pass.radix);
  const int64_t lines_per_group =
      std::min({capacity / pass.radix, buffer_elements(capacity) / pitch, threads, line_count, power_above(spread)});

  // Consecutive lines are those that lie closest in the input: of one signal, or of neighbouring signals.
  const BatchDimension& innermost = dimensions.front();
  const bool batch_first =
      innermost.size > 1 && (lines_per_signal == 1 || innermost.strides[0] < input.stride(pass.dim));
  uint32_t flags = pass.halved ? kHalved : 0;
  // The steps are in elements of a signal, and `count` is how many elements a line has on this side.
  const auto describe = [&](const Signals& signals, int side, int64_t line_step, int64_t element_step, int64_t count) {
    const int64_t stride = signals.tensor.stride(pass.dim);
    const bool across = (batch_first ? innermost.strides[side] : line_step * stride) < element_step * stride;
    flags |= ((signals.conjugate ? kConjugate : 0) | (signals.factors.defined() ? kHasFactors : 0) |
              (across ? kAcrossLines : 0))
             << side * kFlagBits;
    const Address data = side == 0 ? launch.read(signals.tensor) : launch.write(signals.tensor);
    return SideArguments{.data = data,
                         // Never null: lavapipe may load behind a branch that is not taken.
                         .factors = signals.factors.defined() ? launch.read(signals.factors) : data,
                         .stride = stride,
                         .size = to_uint(signals.tensor.size(pass.dim)),
                         .real_length = to_uint(signals.real_length),
                         .walk = Divisor(across ? lines_per_group : count)};
  };
  const c10::ScalarType real = c10::toRealValueType(output.scalar_type());
  PassArguments arguments{
      .input = describe(pass.input, 0, 1, lines_per_signal, pass.radix),
      .output = describe(pass.output, 1, pass.done == 1 ? pass.radix : 1, pass.done,
                         pass.paired ? output.size(pass.dim) : pass.radix),
      .scale = scalar_bits(pass.scale, real),
      .stages = choose_stages(pass.radix),
      .inner = Divisor(batch_first ? innermost.size : 1),
      .lines_per_signal = Divisor(lines_per_signal),
      .done = Divisor(pass.done),
      .flags = flags,
      .radix = to_uint(pass.radix),
      .line_count = to_uint(line_count),
      .lines_per_group = to_uint(lines_per_group),
      .pitch = to_uint(pitch),
  };
  for (const BatchDimension& dimension : dimensions) arguments.batch.add(dimension.size, dimension.strides);
  const bool has_large_primes = c10::multiply_integers(prime_factors(pass.radix, kLargestButterfly)) < pass.radix;
  launch(kernel,
         {.threads = to_uint(threads),
          .defines = {{"Input", input.scalar_type()},
                      {"Output", output.scalar_type()},
                      {"Real", real},
                      {"PAIRED", pass.paired},
                      {"LARGEST_PRIME", has_large_primes ? kLargestPrime : 0},
                      {"BUFFER", buffer_elements(capacity)},
                      {"BATCH_RANK", kBatchRank}}},
         {ceil_div(line_count, lines_per_group)}, arguments);
}

}  // namespace torch_vk::kernels
