#include "kernels/image/roi_pool.h"

#include "kernels/copy/copy.h"
#include "kernels/launch/layout.h"

namespace torch_vk::kernels {
namespace {

enum class Mode : uint8_t { maximum, average, average_backward };  // Mirrors roi_pool.glsl.

void run(Mode mode, const at::Tensor& bins, const at::Tensor& places, const at::Tensor& images,
         const Regions& regions) {
  static const Kernel kernel("roi_pool", "image/roi_pool.glsl");
  const bool backward = mode == Mode::average_backward;
  const at::Tensor& target = backward ? images : bins;
  if (bins.numel() == 0 || images.numel() == 0) {
    if (places.defined()) fill(places, -1);
    return fill(target, 0);
  }

  Launch launch(images.device());
  ArgumentPack arguments;
  arguments.add(std::array{launch.read(backward ? bins : images), launch.write(target), launch.write(places),
                           launch.read(regions.boxes)});
  arguments.add(launch.bounds("roi_pool"));
  arguments.add_value(regions.scale, images.scalar_type());
  for (const at::Tensor* tensor : {&images, &bins}) {
    arguments.add(std::array{Divisor(tensor->size(3)), Divisor(tensor->size(2)), Divisor(tensor->size(1))});
    arguments.add(to_uint(tensor->size(0)));
  }
  arguments.add(to_uint(target.numel()));
  if (backward) {
    launch.multiplies(static_cast<double>(images.numel()) * static_cast<double>(bins.size(0)), images.scalar_type());
  }
  launch(kernel,
         {.threads = launch.threads(),
          .defines = {{"Data", images.scalar_type()},
                      {"Box", regions.boxes.scalar_type()},
                      {"Place", at::kInt},
                      {"MODE", mode}}},
         {ceil_div(target.numel(), launch.threads())}, arguments);
}

}  // namespace

void roi_max_pool(const at::Tensor& bins, const at::Tensor& places, const at::Tensor& images, const Regions& regions) {
  run(Mode::maximum, bins, places, images, regions);
}

void roi_position_pool(const at::Tensor& bins, const at::Tensor& images, const Regions& regions) {
  run(Mode::average, bins, {}, images, regions);
}

void roi_position_pool_backward(const at::Tensor& grad_images, const at::Tensor& grad_bins, const Regions& regions) {
  run(Mode::average_backward, grad_bins, {}, grad_images, regions);
}

}  // namespace torch_vk::kernels
