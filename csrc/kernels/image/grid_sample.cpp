#include "kernels/image/grid_sample.h"

#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/launch.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

using Interpolation = at::native::detail::GridSamplerInterpolation;

enum class Mode : uint8_t { sample, gradient, list_taps };  // Mirrors grid_sample.glsl.

// More channels share the work of finding a point's pixels, and fewer spread a small grid over more threads.
constexpr int64_t kChannelsPerThread = 8;

struct Arguments {
  Address image;
  Address grid;
  Address outputs;
  Address grad_grid;
  Address places;
  Address weights;
  int64_t batch_stride;
  int64_t channel_stride;
  std::array<uint32_t, 3> sizes;
  std::array<uint32_t, 3> strides;
  Divisor points;
  uint32_t count;
  uint32_t channels;
  uint32_t channels_per_thread;
  uint32_t padding;
  uint32_t align_corners;
  uint32_t in_pixels;
  uint32_t outside;
};

int taps_per_axis(GridSampling sampling) {
  if (sampling.interpolation == Interpolation::Nearest) return 1;
  return sampling.interpolation == Interpolation::Bilinear ? 2 : 4;
}

// `arguments` holds the tensors that are particular to the mode, and this adds the rest.
void run(Launch& launch, Mode mode, const at::Tensor& image, const at::Tensor& grid, GridSampling sampling,
         Arguments arguments) {
  static const Kernel kernel("grid_sample", "image/grid_sample.glsl");
  const int64_t dims = grid.size(-1);
  const int64_t count = grid.numel() / dims;
  const int64_t channels = image.size(1);
  int64_t reach = 0;
  for (int64_t axis = 0; axis < dims; ++axis) {
    arguments.sizes[axis] = to_uint(image.size(-1 - axis));
    arguments.strides[axis] = to_uint(image.stride(-1 - axis));
    reach += (image.size(-1 - axis) - 1) * image.stride(-1 - axis);
  }
  to_uint(reach);  // Offsets within a plane have 32 bits.
  arguments.image = launch.read(image);
  arguments.grid = launch.read(grid);
  arguments.batch_stride = image.stride(0);
  arguments.channel_stride = image.stride(1);
  arguments.points = Divisor(count / grid.size(0));
  arguments.count = to_uint(count);
  arguments.channels = to_uint(channels);
  arguments.channels_per_thread = mode == Mode::sample ? kChannelsPerThread : arguments.channels;
  arguments.padding = static_cast<uint32_t>(sampling.padding);
  arguments.align_corners = sampling.align_corners;
  arguments.in_pixels = sampling.in_pixels;
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Data", grid.scalar_type()},
                      {"Index", at::kLong},
                      {"Weight", at::toOpMathType(image.scalar_type())},
                      {"MODE", mode},
                      {"DIMS", dims},
                      {"TAPS", taps_per_axis(sampling)}}},
         {ceil_div(count, launch.threads()), mode == Mode::sample ? ceil_div(channels, kChannelsPerThread) : 1},
         arguments);
}

// Any number of points may touch a pixel, so this is a scatter: of rows of channels, one tap of each point at a time.
void scatter_gradient(const at::Tensor& grad_input, const at::Tensor& grad_output, const at::Tensor& grid,
                      GridSampling sampling) {
  const int64_t channels = grad_input.size(1);
  const int64_t pixels = grad_input.numel() / channels;
  const int64_t points = grad_output.numel() / channels;
  int64_t taps = 1;
  for (int64_t axis = 0; axis < grid.size(-1); ++axis) taps *= taps_per_axis(sampling);
  const at::TensorOptions wide = grid.options().dtype(at::toOpMathType(grid.scalar_type()));
  const at::Tensor places = empty({taps, points}, wide.dtype(at::kLong));
  const at::Tensor weights = empty({taps, points, 1}, wide);
  // The last row collects what falls outside.
  const at::Tensor sums = empty({pixels + 1, channels}, wide);
  const at::Tensor image = sums.slice(0, 0, pixels).view(grad_input.movedim(1, -1).sizes()).movedim(-1, 1);

  // Only the strides of this stand-in matter: they count rows of `sums`.
  at::DimVector row_strides(image.strides());
  for (int64_t& stride : row_strides) stride /= channels;
  Launch launch(grid.device());
  run(launch, Mode::list_taps, image.as_strided(image.sizes(), row_strides), grid, sampling,
      {.places = launch.write(places), .weights = launch.write(weights), .outside = to_uint(pixels)});

  fill(sums, 0);
  const at::Tensor rows = grad_output.movedim(1, -1).reshape({points, channels}).contiguous();
  for (int64_t tap = 0; tap < taps; ++tap) sums.index_add_(0, places[tap], rows.mul(weights[tap]));
  copy(grad_input, image);
}

}  // namespace

void grid_sample(const at::Tensor& output, const at::Tensor& input, const at::Tensor& grid, GridSampling sampling) {
  if (output.numel() == 0) return;
  const at::Tensor points = grid.contiguous();
  Launch launch(input.device());
  run(launch, Mode::sample, input, points, sampling, {.outputs = launch.write(output)});
}

void grid_sample_backward(const at::Tensor& grad_input, const at::Tensor& grad_grid, const at::Tensor& grad_output,
                          const at::Tensor& input, const at::Tensor& grid, GridSampling sampling) {
  const at::Tensor points = grid.contiguous();
  if (grad_input.defined()) {
    grad_output.numel() == 0 ? fill(grad_input, 0) : scatter_gradient(grad_input, grad_output, points, sampling);
  }
  if (grad_grid.numel() > 0) {
    const at::Tensor upstream = grad_output.contiguous();
    Launch launch(input.device());
    run(launch, Mode::gradient, input, points, sampling,
        {.outputs = launch.read(upstream), .grad_grid = launch.write(grad_grid)});
  }
}

}  // namespace torch_vk::kernels
