#include "kernels/image/max_pool.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

// How many channels a thread takes when they are not adjacent.
constexpr int64_t kStridedChannels = 4;

struct Axis {
  uint32_t input_size;
  uint32_t output_size;
  uint32_t input_stride;
  uint32_t output_stride;
  Divisor threads;
  uint32_t numerator;
  Divisor denominator;
  uint32_t reach;
  uint32_t padding;
  uint32_t dilation;
};

// Backward, `input` and `output` are their gradients.
struct Problem {
  int64_t channel_dim() const { return input.dim() - std::ssize(windows) - 1; }

  const at::Tensor& input;
  const at::Tensor& output;
  const at::Tensor& indices;
  c10::ArrayRef<PoolWindow> windows;
  bool backward;
};

// Whether runs of `length` elements along `along` can be accessed at once.
bool has_runs(const at::Tensor& tensor, int64_t along, int64_t length) {
  if (!tensor.defined()) return true;
  bool fits = tensor.stride(along) == 1 && tensor.size(along) % length == 0 &&
              is_aligned(tensor.const_data_ptr(), std::min<size_t>(16, length * tensor.itemsize()));
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    fits = fits && (dim == along || tensor.size(dim) == 1 || tensor.stride(dim) % length == 0);
  }
  return fits;
}

bool same_layout(const at::Tensor& a, const at::Tensor& b) {
  for (int64_t dim = 0; dim < a.dim(); ++dim) {
    if (a.size(dim) > 1 && a.stride(dim) != b.stride(dim)) return false;
  }
  return true;
}

c10::Scalar lowest(c10::ScalarType dtype) {
  if (c10::isFloatingType(dtype)) return -std::numeric_limits<double>::infinity();
  return c10::isSignedType(dtype) ? std::numeric_limits<int64_t>::min() >> (64 - 8 * c10::elementSize(dtype)) : 0;
}

Axis make_axis(const Problem& problem, int64_t index) {
  const PoolWindow& window = problem.windows[index];
  const int64_t dim = problem.channel_dim() + 1 + index;
  const int64_t input_size = problem.input.size(dim);
  const int64_t output_size = problem.output.size(dim);
  // The largest number that either shader divides.
  to_uint((input_size + 2 * window.padding + 1) * window.divisor + window.step + window.reach);
  const int64_t pixels_per_thread = index + 2 >= std::ssize(problem.windows) ? 2 : 1;
  return {.input_size = to_uint(input_size),
          .output_size = to_uint(output_size),
          .input_stride = to_uint(problem.input.stride(dim)),
          .output_stride = to_uint(problem.output.stride(dim)),
          .threads = Divisor(problem.backward ? ceil_div(input_size, pixels_per_thread) : output_size),
          .numerator = to_uint(problem.backward ? window.divisor : window.step),
          .denominator = Divisor(problem.backward ? window.step : window.divisor),
          .reach = to_uint(window.reach),
          .padding = to_uint(window.padding),
          .dilation = to_uint(window.dilation)};
}

void launch_pool(const Kernel& kernel, const Problem& problem, int64_t longest_run,
                 std::initializer_list<Define> defines) {
  const auto& [input, output, indices, windows, backward] = problem;
  const int64_t channel_dim = problem.channel_dim();
  const int64_t batch = channel_dim > 0 ? input.size(0) : 1;
  const auto batch_stride = [&](const at::Tensor& tensor) {
    const int64_t stride = batch > 1 ? tensor.stride(0) : 0;
    to_uint(element_span(tensor) - (batch - 1) * stride);  // Offsets within a sample have 32 bits.
    return stride;
  };

  const int64_t run = std::min(16 / input.element_size(), longest_run);
  const bool vectorized =
      has_runs(input, channel_dim, run) && has_runs(output, channel_dim, run) && has_runs(indices, channel_dim, run);
  const int64_t channels_per_thread = vectorized ? run : kStridedChannels;
  const int64_t channel_threads = ceil_div(input.size(channel_dim), channels_per_thread);
  const bool channels_last = input.stride(channel_dim) < input.stride(-1);
  c10::SmallVector<Axis, 3> axes;
  int64_t count = batch * channel_threads;
  for (int64_t index = std::ssize(windows) - 1; index >= 0; --index) {
    count *= axes.emplace_back(make_axis(problem, index)).threads.value;
  }

  Launch launch(input.device());
  ArgumentPack arguments;
  arguments.add(backward ? launch.write(input) : launch.read(input));
  arguments.add(backward ? launch.read(output) : launch.write(output));
  arguments.add(backward ? launch.read(indices) : launch.write(indices));
  arguments.add(batch_stride(input));
  arguments.add(batch_stride(output));
  arguments.add(to_uint(input.size(channel_dim)));
  arguments.add(to_uint(input.stride(channel_dim)));
  arguments.add(to_uint(output.stride(channel_dim)));
  arguments.add(Divisor(channels_last ? channel_threads : 1));
  arguments.add(Divisor(channels_last ? 1 : channel_threads));
  arguments.add(to_uint(count));
  arguments.add(scalar_bits(lowest(input.scalar_type()), input.scalar_type()));
  for (const Axis& axis : axes) arguments.add(axis);
  Variant variant{.threads = launch.threads(),
                  .defines = {{"Data", input.scalar_type()},
                              {"Index", at::kLong},
                              {"DIMS", windows.size()},
                              {"CHANNELS", channels_per_thread},
                              {"VECTORIZED", vectorized}}};
  variant.defines.append(defines);
  launch(kernel, variant, {ceil_div(count, variant.threads)}, arguments);
}

at::Tensor dense_like(const at::Tensor& tensor, at::MemoryFormat format) {
  return empty(tensor.sizes(), tensor.options().memory_format(format));
}

}  // namespace

void max_pool(const at::Tensor& output, const at::Tensor& indices, const at::Tensor& input,
              c10::ArrayRef<PoolWindow> windows) {
  static const Kernel kernel("max_pool", "image/max_pool.glsl");
  if (output.numel() == 0) return;
  if (indices.defined() && !same_layout(output, indices)) {
    const at::Tensor dense_output = dense_like(output, input.suggest_memory_format());
    const at::Tensor dense_indices = dense_like(indices, input.suggest_memory_format());
    max_pool(dense_output, dense_indices, input, windows);
    copy(output, dense_output);
    return copy(indices, dense_indices);
  }
  const PoolWindow& row = windows.back();
  const int64_t taps = ceil_div(row.end(0) - row.begin(0), row.dilation);
  launch_pool(kernel, {input, output, indices, windows, /*backward=*/false}, /*longest_run=*/8,
              {{"TAPS", taps <= 2 ? 2 : 3}, {"HAS_INDICES", indices.defined()}});
}

void max_pool_backward(const at::Tensor& grad_input, const at::Tensor& grad_output, const at::Tensor& indices,
                       c10::ArrayRef<PoolWindow> windows) {
  static const Kernel kernel("max_pool_backward", "image/max_pool_backward.glsl");
  if (grad_input.numel() == 0) return;
  if (grad_output.numel() == 0) return fill(grad_input, 0);
  if (!same_layout(grad_output, indices)) {
    const at::MemoryFormat format = indices.suggest_memory_format();
    return max_pool_backward(grad_input, grad_output.contiguous(format), indices.contiguous(format), windows);
  }
  // With longer runs, neighbouring threads would read their indices too far apart.
  launch_pool(kernel, {grad_input, grad_output, indices, windows, /*backward=*/true}, /*longest_run=*/4,
              {{"PAIRED", has_runs(grad_input, grad_input.dim() - 1, 2)}});
}

}  // namespace torch_vk::kernels
