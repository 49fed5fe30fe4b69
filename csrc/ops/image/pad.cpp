// Padding by reflection and by replication, as resampling that only picks.
#include "kernels/image/resample.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using kernels::Direction;
using enum kernels::Dtypes;
using kernels::check_dtype;

enum class Edge : uint8_t { reflect, replicate };

// A rule for `axis_map`.
struct Padding {
  bool operator==(const Padding&) const = default;

  std::vector<kernels::Tap> taps() const {
    std::vector<kernels::Tap> taps;
    const int64_t last = input_size - 1;
    for (int64_t i = 0; i < output_size; ++i) {
      const int64_t source = edge == Edge::reflect ? last - std::abs(last - std::abs(i - before)) : i - before;
      taps.push_back({.target = i, .source = std::clamp<int64_t>(source, 0, last), .weight = 1});
    }
    return taps;
  }

  int64_t input_size;
  int64_t output_size;
  int64_t before;
  Edge edge;
};

const char* name_of(Edge edge) { return edge == Edge::reflect ? "reflection_pad" : "replication_pad"; }

// `padding` holds a pair for each dimension, the last dimension first.
template <int kDims>
at::DimVector padded_sizes(Edge edge, const Tensor& self, IntArrayRef padding) {
  TORCH_CHECK(std::ssize(padding) == 2 * kDims, name_of(edge), ": padding size is expected to be ", 2 * kDims,
              ", but got: ", padding.size());
  const bool batched = self.dim() == kDims + 2;
  TORCH_CHECK((batched || self.dim() == kDims + 1) && c10::multiply_integers(self.sizes().slice(batched ? 1 : 0)) > 0,
              name_of(edge), ": Expected ", kDims + 1, "D or ", kDims + 2,
              "D (batch mode) tensor in which only the batch may be empty, but got ", self.sizes());
  at::DimVector sizes(self.sizes());
  for (int i = 0; i < kDims; ++i) {
    const int64_t dim = self.dim() - 1 - i;
    const IntArrayRef pair = padding.slice(2 * i, 2);
    TORCH_CHECK(edge != Edge::reflect || std::max(pair[0], pair[1]) < sizes[dim], name_of(edge),
                ": Padding size should be less than the corresponding input dimension, but got: padding ", pair,
                " at dimension ", dim, " of input ", self.sizes());
    sizes[dim] += pair[0] + pair[1];
  }
  const IntArrayRef padded = IntArrayRef(sizes).slice(sizes.size() - kDims);
  TORCH_CHECK(std::ranges::max(padded) > 0 && std::ranges::min(padded) >= 0, name_of(edge), ": input ", self.sizes(),
              " is too small. Calculated output: ", padded);
  return sizes;
}

template <Edge kEdge, int kDims>
struct Pad : at::impl::MetaBase {
  void meta(const Tensor& self, IntArrayRef padding) {
    set_output_raw_strided(0, padded_sizes<kDims>(kEdge, self, padding), {}, image_options(self, kDims));
  }
};

template <Edge kEdge, int kDims>
struct PadBackward : at::impl::MetaBase {
  void meta(const Tensor& grad_output, const Tensor& self, IntArrayRef padding) {
    check_dtype(name_of(kEdge), self.scalar_type(), kInexacts);
    check_operand(name_of(kEdge), "grad_output", grad_output, padded_sizes<kDims>(kEdge, self, padding),
                  self.scalar_type());
    set_output_raw_strided(0, self.sizes(), {}, image_options(self, kDims));
  }
};

// Pads only the last dimension, by a copy and two small edges. Neither count is negative.
void pad_signal(const Tensor& target, const Tensor& source, int64_t before, int64_t after, Edge edge,
                Direction direction) {
  const bool forward = direction == Direction::forward, reflects = edge == Edge::reflect;
  const Tensor &signal = forward ? source : target, &padded = forward ? target : source;
  const int64_t length = signal.size(-1);
  forward ? padded.narrow(-1, before, length).copy_(signal) : signal.copy_(padded.narrow(-1, before, length));
  const auto join = [&](const Tensor& outside, const Tensor& inside) {
    if (outside.numel() == 0) return;
    if (forward) {
      outside.copy_(reflects ? inside.flip(-1) : inside);
    } else {
      inside.add_(reflects ? outside.flip(-1) : outside.sum(-1, /*keepdim=*/true));
    }
  };
  join(padded.narrow(-1, 0, before), reflects ? signal.narrow(-1, 1, before) : signal.narrow(-1, 0, 1));
  join(padded.narrow(-1, before + length, after),
       reflects ? signal.narrow(-1, length - 1 - after, after) : signal.narrow(-1, length - 1, 1));
}

void pad(const Tensor& target, const Tensor& source, IntArrayRef padding, Edge edge, Direction direction) {
  const Tensor& input = direction == Direction::forward ? source : target;
  // From this length on, sending a signal's map takes longer than the copies.
  constexpr int64_t kLongSignal = 1 << 14;
  if (padding.size() == 2 && input.size(-1) >= kLongSignal && std::ranges::min(padding) >= 0) {
    return pad_signal(target, source, padding[0], padding[1], edge, direction);
  }
  const int64_t first_dim = input.dim() - std::ssize(padding) / 2;
  kernels::AxisMaps maps;
  for (int64_t dim = first_dim; dim < input.dim(); ++dim) {
    const IntArrayRef pair = padding.slice(2 * (input.dim() - 1 - dim), 2);
    const Padding rule{input.size(dim), input.size(dim) + pair[0] + pair[1], pair[0], edge};
    maps.push_back(kernels::axis_map(rule, direction, source.scalar_type()));
  }
  kernels::resample(target, source, first_dim, maps);
}

template <Edge kEdge, int kDims>
void register_pad(torch::Library& m, const std::array<const char*, 4>& names) {
  structured<Pad<kEdge, kDims>>(m, names[0], names[1], [](const Tensor& self, IntArrayRef padding, const Tensor& out) {
    pad(out, self, padding, kEdge, Direction::forward);
  });
  structured<PadBackward<kEdge, kDims>>(
      m, names[2], names[3],
      [](const Tensor& grad_output, const Tensor& /*self*/, IntArrayRef padding, const Tensor& out) {
        pad(out, grad_output, padding, kEdge, Direction::backward);
      });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  register_pad<Edge::reflect, 1>(m, {"reflection_pad1d", "reflection_pad1d.out", "reflection_pad1d_backward",
                                     "reflection_pad1d_backward.grad_input"});
  register_pad<Edge::reflect, 2>(m, {"reflection_pad2d", "reflection_pad2d.out", "reflection_pad2d_backward",
                                     "reflection_pad2d_backward.grad_input"});
  register_pad<Edge::reflect, 3>(m, {"reflection_pad3d", "reflection_pad3d.out", "reflection_pad3d_backward",
                                     "reflection_pad3d_backward.grad_input"});
  register_pad<Edge::replicate, 1>(m, {"replication_pad1d", "replication_pad1d.out", "replication_pad1d_backward",
                                       "replication_pad1d_backward.grad_input"});
  register_pad<Edge::replicate, 2>(m, {"replication_pad2d", "replication_pad2d.out", "replication_pad2d_backward",
                                       "replication_pad2d_backward.grad_input"});
  register_pad<Edge::replicate, 3>(m, {"replication_pad3d", "replication_pad3d.out", "replication_pad3d_backward",
                                       "replication_pad3d_backward.grad_input"});
}

}  // namespace torch_vk::ops
