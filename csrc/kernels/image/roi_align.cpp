#include "kernels/image/roi_align.h"

#include "kernels/copy/copy.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

// The pixels of one group going backward. Smaller tiles meet fewer regions, but more groups must test them all.
constexpr int64_t kTileWidth = 16;
constexpr int64_t kTileHeight = 8;
constexpr uint32_t kThreads = kTileWidth * kTileHeight;

void run(bool backward, const at::Tensor& bins, const at::Tensor& images, const Regions& regions) {
  static const Kernel kernel("roi_align", "image/roi_align.glsl");
  // More channels share the work of finding the weights, which is longer going backward.
  const int64_t channels_per_thread = !backward ? 8 : regions.by_position ? 1 : 16;
  const int64_t slabs = ceil_div((backward ? images : bins).size(1), channels_per_thread);
  const int64_t columns = backward ? ceil_div(images.size(3), kTileWidth) : bins.size(3);
  const int64_t rows = backward ? ceil_div(images.size(2), kTileHeight) : bins.size(2);
  const int64_t count = (backward ? images : bins).size(0) * slabs * rows * columns;
  to_uint(element_span(images[0]));  // Offsets within an image have 32 bits.

  Launch launch(images.device());
  ArgumentPack arguments;
  arguments.add(backward ? launch.write(images) : launch.read(images));
  arguments.add(backward ? launch.read(bins) : launch.write(bins));
  arguments.add(launch.read(regions.boxes));
  arguments.add(launch.bounds("roi_align"));
  arguments.add(images.stride(0));
  arguments.add_value(regions.scale, images.scalar_type());
  arguments.add(std::array{Divisor(columns), Divisor(rows), Divisor(slabs)});
  for (const int64_t number : {count, images.size(0), bins.size(1), images.size(2), images.size(3), images.stride(1),
                               images.stride(2), images.stride(3), bins.size(0), bins.size(2), bins.size(3),
                               std::max<int64_t>(regions.samples, 0), int64_t{regions.aligned}}) {
    arguments.add(to_uint(number));
  }
  launch(kernel,
         {.threads = kThreads,
          .defines = {{"Data", images.scalar_type()},
                      {"Box", regions.boxes.scalar_type()},
                      {"BACKWARD", backward},
                      {"BY_POSITION", regions.by_position},
                      {"CHANNELS", channels_per_thread},
                      {"TILE_WIDTH", kTileWidth}}},
         {backward ? count : ceil_div(count, kThreads)}, arguments);
}

}  // namespace

void roi_align(const at::Tensor& bins, const at::Tensor& images, const Regions& regions) {
  if (bins.numel() == 0 || images.numel() == 0) return fill(bins, 0);
  run(/*backward=*/false, bins, images, regions);
}

void roi_align_backward(const at::Tensor& grad_images, const at::Tensor& grad_bins, const Regions& regions) {
  if (grad_bins.numel() == 0 || grad_images.numel() == 0) return fill(grad_images, 0);
  run(/*backward=*/true, grad_bins, grad_images, regions);
}

}  // namespace torch_vk::kernels
