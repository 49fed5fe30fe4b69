// The choice among a product's tilings; see tuning/choice.h.
#pragma once

#include "kernels/product/tiles.h"

namespace torch_vk::kernels {

Tiling choose_tiling(c10::Device device, const Capabilities& capabilities, const KernelTemplate& shader,
                     const Product& product);

}  // namespace torch_vk::kernels
