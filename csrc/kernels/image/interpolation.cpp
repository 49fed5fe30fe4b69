#include "kernels/image/interpolation.h"

#include <ATen/native/UpSample.h>

#include <cmath>
#include <numbers>

namespace torch_vk::kernels {
namespace {

namespace native = at::native;

// Keys' cubic convolution, at a distance from its centre.
template <class Real>
Real cubic(Real distance, Real a) {
  if (distance < 1) return native::cubic_convolution1(distance, a);
  return distance < 2 ? native::cubic_convolution2(distance, a) : 0;
}

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

// `Real` is the type in which the CPU computes positions.
template <class Real>
class TapMaker {
 public:
  explicit TapMaker(const Interpolation& rule)
      : rule_(rule),
        scale_(native::area_pixel_compute_scale<Real>(rule.input_size, rule.output_size, rule.align_corners,
                                                      rule.scale_factor)) {}

  std::vector<Tap> make() && {
    for (int64_t i = 0; i < rule_.output_size; ++i) {
      switch (rule_.filter) {
        case Filter::nearest:
        case Filter::nearest_exact:
          add(i, nearest(i), 1);
          break;
        case Filter::linear:
          add_linear(i);
          break;
        case Filter::cubic:
          add_cubic(i);
          break;
        default:
          add_antialiased(i);
      }
    }
    return std::move(taps_);
  }

 private:
  // A pixel beyond the edge is the one on the edge.
  void add(int64_t output, int64_t input, double weight) {
    input = std::clamp<int64_t>(input, 0, rule_.input_size - 1);
    if (!taps_.empty() && taps_.back().target == output && taps_.back().source == input) {
      taps_.back().weight += weight;
    } else {
      taps_.push_back({.target = output, .source = input, .weight = weight});
    }
  }

  // The CPU's vectorized builds fuse this multiply and add. That decides ties, and moves weights far along an axis.
  Real position(int64_t i) const {
    const auto index = static_cast<Real>(i);
    return rule_.align_corners ? scale_ * index : std::fma(scale_, index + Real{0.5}, Real{-0.5});
  }

  int64_t nearest(int64_t i) const {
    const bool exact = rule_.filter == Filter::nearest_exact;
    if (!rule_.generic) {
      const auto pick = exact ? native::nearest_exact_idx : native::nearest_idx;
      return pick(i, rule_.input_size, rule_.output_size, rule_.scale_factor);
    }
    const double unrounded = exact ? static_cast<double>(position(i)) + 0.5 : scale_ * static_cast<Real>(i);
    return static_cast<int64_t>(std::floor(static_cast<float>(unrounded)));
  }

  // The pixel before a position, and the distance from it.
  std::pair<int64_t, Real> locate(Real position) const {
    std::pair<int64_t, Real> place;
    native::guard_index_and_lambda(position, rule_.input_size, place.first, place.second);
    return place;
  }

  void add_linear(int64_t i) {
    const auto [before, distance] = locate(std::max(position(i), Real{0}));
    add(i, before, 1 - distance);
    add(i, before + 1, distance);
  }

  void add_cubic(int64_t i) {
    const auto [before, distance] = locate(
        rule_.generic ? position(i) : native::area_pixel_compute_source_index(scale_, i, rule_.align_corners, true));
    for (int offset = -1; offset <= 2; ++offset)
      add(i, before + offset, cubic<Real>(std::abs(offset - distance), -0.75));
  }

  void add_antialiased(int64_t i) {
    const int radius = rule_.filter == Filter::antialiased_linear  ? 1
                       : rule_.filter == Filter::antialiased_cubic ? 2
                                                                   : 3;
    const Real stretch = std::max(scale_, Real{1});
    const Real support = radius * stretch;
    const auto centre = static_cast<Real>(scale_ * (static_cast<double>(i) + 0.5));
    const int64_t begin = std::max<int64_t>(std::llround(centre - support), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + support), rule_.input_size);

    const size_t first_tap = taps_.size();
    double total = 0;
    for (int64_t input = begin; input < end; ++input) {
      const double distance = std::abs((static_cast<Real>(input) - centre + 0.5) / stretch);
      double weight = 0;
      if (distance < radius) {
        weight = radius == 1 ? 1 - distance : radius == 2 ? cubic(distance, -0.5) : sinc(distance) * sinc(distance / 3);
      }
      add(i, input, weight);
      total += weight;
    }
    if (total == 0) return;
    for (Tap& tap : std::span(taps_).subspan(first_tap)) tap.weight /= total;
  }

  const Interpolation& rule_;
  Real scale_;
  std::vector<Tap> taps_;
};

// For uint8 the CPU holds weights as 16-bit integers, with as many fractional bits as the largest leaves room for.
void round_to_fixed_point(std::vector<Tap>& taps) {
  double largest = 0;
  for (const Tap& tap : taps) largest = std::max(largest, tap.weight);
  int bits = 0;
  while (bits < 22 && std::round(std::ldexp(largest, bits + 1)) < 1 << 15) ++bits;
  for (Tap& tap : taps) tap.weight = std::ldexp(std::round(std::ldexp(tap.weight, bits)), -bits);
}

}  // namespace

std::vector<Tap> Interpolation::taps() const {
  const bool fixed_point = dtype == c10::kByte && filter != Filter::nearest && filter != Filter::nearest_exact;
  std::vector<Tap> taps =
      fixed_point || dtype == c10::kDouble ? TapMaker<double>(*this).make() : TapMaker<float>(*this).make();
  if (fixed_point) round_to_fixed_point(taps);
  return taps;
}

}  // namespace torch_vk::kernels
