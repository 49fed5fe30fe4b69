// Which input pixels make each output pixel of a resized axis, and with what weights: a rule for `axis_map`.
#pragma once

#include <optional>

#include "kernels/image/axis_map.h"

namespace torch_vk::kernels {

enum class Filter : uint8_t {
  nearest,
  nearest_exact,
  linear,
  cubic,
  // These widen when they shrink an image.
  antialiased_linear,
  antialiased_cubic,
  antialiased_lanczos,
};

struct Interpolation {
  bool operator==(const Interpolation&) const = default;
  std::vector<Tap> taps() const;

  Filter filter;
  int64_t input_size;
  int64_t output_size;
  std::optional<double> scale_factor;
  bool align_corners;
  // Positions are rounded as the CPU rounds them for this dtype.
  c10::ScalarType dtype;
  // The CPU has two kinds of kernel, which differ at ties: the generic kind, and those written for one mode.
  bool generic;
};

}  // namespace torch_vk::kernels
