#include "kernels/convolution/winograd.h"

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/product/fit.h"
#include "kernels/tuning/guard.h"

namespace torch_vk::kernels {
namespace {

constexpr int64_t kPoints = 16;

// Where results are not finite they are summed again plainly, and slowly. Counting the work this many times keeps even
// such a submission within a driver's patience.
constexpr double kWorstWork = 4;

// The parameters of winograd_products.glsl.
struct Shape {
  uint32_t threads() const { return kPoints * (m / part_m) * (n / part_n); }

  bool fits(const Capabilities& capabilities) const {
    const uint32_t resident = capabilities.unit_registers / (threads() * registers) * threads();
    return registers <= capabilities.registers() && threads() <= capabilities.max_threads &&
           resident >= threads_to_fill_unit(capabilities) &&
           kPoints * k * (m + n) * sizeof(float) <= capabilities.shared_memory_bytes;
  }

  int m, n, k;
  int part_m, part_n;
  uint32_t registers;
};

// The fastest first.
constexpr Shape kShapes[] = {
    {.m = 64, .n = 32, .k = 8, .part_m = 16, .part_n = 8, .registers = 240},
    {.m = 32, .n = 32, .k = 8, .part_m = 8, .part_n = 8, .registers = 160},
    {.m = 32, .n = 32, .k = 8, .part_m = 8, .part_n = 4, .registers = 128},
};

const Shape* shape_for(const Capabilities& capabilities, int64_t features) {
  const auto suits = [&](const Shape& shape) {
    return shape.fits(capabilities) && round_up(features, shape.m) * 5 <= features * 6;
  };
  const Shape* found = std::ranges::find_if(kShapes, suits);
  return found != std::end(kShapes) ? found : nullptr;
}

// Both mirror the shaders of their names.
struct FilterArguments {
  CorrelationArguments<2> correlation;
  Address points;
  uint32_t features, channels;
  uint32_t flipped;
};

struct WinogradArguments {
  CorrelationArguments<2> correlation;
  Address workspace;
  uint32_t groups, features, channels, tiles;
  std::array<uint32_t, 2> pixels;
  uint32_t k_per_split;
  uint32_t flipped;
};

// Counts tiles for pixels, and walks the source forwards even where the filter is flipped.
Correlation in_tiles(Correlation correlation) {
  for (const int dim : {0, 1}) {
    correlation.image.sizes[dim] = ceil_div(correlation.image.sizes[dim], 2);
    correlation.stride[dim] = 2;
    if (std::exchange(correlation.dilation[dim], 1) < 0) correlation.origin[dim] -= 2;
  }
  return correlation;
}

at::Tensor transform_filter(const Correlation& correlation, const Shape& shape) {
  static const Kernel kernel("winograd_filter", "convolution/winograd_filter.glsl");
  const at::Tensor& weight = *correlation.filter.tensor;
  const int64_t blocks = ceil_div(correlation.features, shape.m), channels = round_up(correlation.channels, shape.k);
  at::Tensor points =
      empty({correlation.groups, blocks, channels, kPoints, shape.m}, weight.options().dtype(at::kFloat));
  Launch launch(weight.device());
  launch(kernel,
         {.threads = 128,
          .defines = {{"Data", weight.scalar_type()}, {"Sum", at::kFloat}, {"TILE_M", shape.m}, {"TILE_K", shape.k}}},
         {channels * shape.m / 128, blocks, correlation.groups},
         FilterArguments{.correlation = {launch, correlation},
                         .points = launch.write(points),
                         .features = to_uint(correlation.features),
                         .channels = to_uint(correlation.channels),
                         .flipped = correlation.dilation[0] < 0});
  return points;
}

// Those that fill the device's last round of groups best, each split costing as much as `kStart` more tiles.
int64_t choose_splits(int64_t groups, int64_t tiles, int64_t units) {
  constexpr int64_t kStart = 64;
  const auto time = [&](int64_t splits) { return ceil_div(groups * splits, units) * (tiles / splits + kStart); };
  int64_t best = ceil_div(tiles, kLongestSplit / 16);
  for (int64_t rounds = ceil_div(groups * best, units), last = rounds + 4; rounds < last; ++rounds) {
    if (const int64_t splits = rounds * units / groups; time(splits) < time(best)) best = splits;
  }
  return best;
}

void launch_winograd(const Correlation& correlation) {
  static constexpr KernelTemplate kShader{.name = "winograd", .file = "convolution/winograd.glsl"};
  const CorrelationOperand &source = correlation.source, &image = correlation.image;
  const at::Tensor& weight = *correlation.filter.tensor;
  const bool to_image = correlation.result == Correlation::Result::image;
  Launch launch(weight.device());
  const Shape& shape = *shape_for(launch.capabilities(), correlation.features);
  const Correlation coarse = in_tiles(correlation);
  const int64_t tiles = correlation.batches * coarse.image.positions();
  const int64_t n = to_image ? tiles : correlation.channels, k = to_image ? correlation.channels : tiles;

  Grid grid{.x = ceil_div(correlation.features, shape.m) * ceil_div(n, shape.n), .z = correlation.groups};
  if (!to_image) grid.y = choose_splits(grid.x * grid.z, k, launch.capabilities().compute_units);
  const int64_t k_per_split = round_up(ceil_div(k, grid.y), shape.k);
  grid.y = ceil_div(k, k_per_split);
  const at::Tensor workspace =
      to_image ? transform_filter(correlation, shape)
               : empty({grid.y, weight.size(0), weight.size(1), 3, 3}, weight.options().dtype(at::kFloat));

  const bool in_pairs = to_image && image.sizes[0] % 2 == 0 && correlation.output().dtype() == weight.dtype() &&
                        has_aligned_vectors(image, image.strides[0], 2);
  const int64_t width = in_pairs ? 2 : 1;
  Variant variant{.threads = shape.threads(),
                  .defines = {{"Data", weight.scalar_type()},
                              {"Sum", at::kFloat},
                              {"Result", correlation.output().scalar_type()},
                              {"RESULT_IS_IMAGE", to_image},
                              {"OUTPUT_WIDTH", width},
                              {"PLANAR_SOURCE", source.strides[0] == 1},
                              {"PLANAR_IMAGE", image.strides[0] == 1},
                              {"TILE_M", shape.m},
                              {"TILE_N", shape.n},
                              {"TILE_K", shape.k},
                              {"PART_M", shape.part_m},
                              {"PART_N", shape.part_n},
                              {"ROLLED", launch.capabilities().registers() <= kFewRegisters}}};
  ArgumentPack arguments;
  correlation.epilogue.bind(launch, variant, arguments, weight.scalar_type(), {.width = width, .axis = 0});
  arguments.add(WinogradArguments{.correlation = {launch, coarse},
                                  .workspace = to_image ? launch.read(workspace) : launch.write(workspace),
                                  .groups = to_uint(correlation.groups),
                                  .features = to_uint(correlation.features),
                                  .channels = to_uint(correlation.channels),
                                  .tiles = to_uint(tiles),
                                  .pixels = {to_uint(image.sizes[0]), to_uint(image.sizes[1])},
                                  .k_per_split = to_uint(k_per_split),
                                  .flipped = correlation.dilation[0] < 0});
  launch.multiplies(kWorstWork * kPoints * static_cast<double>(tiles) * weight.size(0) * weight.size(1), at::kFloat);
  const auto summing_plainly = [&] {
    Variant plain = variant;
    plain.defines.emplace_back("SUMS_PLAINLY", true);
    return plain;
  };
  launch.allow_stand_in(summing_plainly);
  launch(correlation.epilogue.function->kernel(kShader), variant, grid, arguments);
  if (!to_image) copy(weight, grid.y > 1 ? workspace.sum(0) : workspace[0]);
}

}  // namespace

bool suits_winograd(const at::Tensor& image, const at::Tensor& weight, const ConvolutionOptions& options) {
  constexpr std::array<int64_t, 2> kOnes{1, 1}, kThrees{3, 3};
  if (!weight.sizes().slice(2).equals(kThrees) || !options.stride.equals(kOnes) || !options.dilation.equals(kOnes)) {
    return false;
  }
  const Capabilities& limits = capabilities(image.device());
  const int64_t features = weight.size(0) / options.groups, channels = weight.size(1);
  if (!multiplies_as_floats(limits, weight.scalar_type()) || shape_for(limits, features) == nullptr ||
      shape_for(limits, channels) == nullptr) {
    return false;
  }
  // In a small image, much of each tile is padding. A small product is better split along its inner dimension.
  const int64_t tiles = image.size(0) * ceil_div(image.size(2), 2) * ceil_div(image.size(3), 2);
  const int64_t sums = tiles * options.groups * std::min(features, channels);
  return std::min(image.size(2), image.size(3)) >= 6 && tiles >= 64 && sums >= int64_t{1024} * limits.compute_units;
}

bool correlate_by_winograd(const Correlation& correlation) {
  return tuning::attempt(correlation.source.tensor->device(), tuning::Shortcut::winograd,
                         [&] { launch_winograd(correlation); });
}

}  // namespace torch_vk::kernels
