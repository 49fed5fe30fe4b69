// Unfolding sliding windows, which is a strided copy, and folding them back, which sums where they overlap.
#include <ATen/native/im2col_shape_check.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/sum.h>

#include <bit>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/image/pool_window.h"
#include "kernels/image/resample.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using kernels::PoolWindow;
using enum kernels::Dtypes;
using kernels::ceil_div;
using kernels::check_dtype;

// A rule for `axis_map`: the output is the taps of one window after another.
struct Unfolding {
  Unfolding(int64_t input_size, int64_t size, int64_t step, int64_t padding = 0, int64_t dilation = 1)
      : window(PoolWindow::sliding(size, step, padding, dilation)),
        size(size),
        count((input_size + 2 * padding - window.reach) / step + 1),
        input_size(input_size),
        output_size(count * size) {}

  bool operator==(const Unfolding&) const = default;

  std::vector<kernels::Tap> taps() const {
    std::vector<kernels::Tap> taps;
    for (int64_t i = 0; i < output_size; ++i) {
      const int64_t source = window.begin(i / size) + i % size * window.dilation;
      if (source >= 0 && source < input_size) taps.push_back({.target = i, .source = source, .weight = 1});
    }
    return taps;
  }

  auto folding(c10::ScalarType dtype) const { return kernels::axis_map(*this, kernels::Direction::backward, dtype); }

  PoolWindow window;
  int64_t size;
  int64_t count;
  int64_t input_size;
  int64_t output_size;
};

struct Patches {
  Patches(IntArrayRef image, IntArrayRef size, IntArrayRef dilation, IntArrayRef padding, IntArrayRef stride)
      : y(image[0], size[0], stride[0], padding[0], dilation[0]),
        x(image[1], size[1], stride[1], padding[1], dilation[1]) {}

  // Views a matrix of columns as [..., channel, window y, tap y, window x, tap x].
  Tensor split(const Tensor& columns) const {
    const int64_t channels = columns.size(-2) / (y.size * x.size);
    const Tensor parts = columns.unflatten(-1, {y.count, x.count}).unflatten(-3, {channels, y.size, x.size});
    return parts.movedim({-2, -4, -1, -3}, {-4, -3, -2, -1});
  }

  Unfolding y;
  Unfolding x;
};

void check_pairs(const char* name, std::initializer_list<IntArrayRef> lists) {
  for (const IntArrayRef list : lists) {
    TORCH_CHECK(list.size() == 2, name, ": sizes, dilation, padding and stride must be pairs, but got ", list);
  }
}

struct Im2Col : at::impl::MetaBase {
  Patches meta(const Tensor& self, IntArrayRef size, IntArrayRef dilation, IntArrayRef padding, IntArrayRef stride) {
    check_pairs("im2col", {size, dilation, padding, stride});
    at::native::im2col_shape_check(self, {}, size[0], size[1], dilation[0], dilation[1], padding[0], padding[1],
                                   stride[0], stride[1]);
    const Patches patches(self.sizes().slice(self.dim() - 2), size, dilation, padding, stride);
    const at::DimVector sizes = with_last(self.sizes().slice(0, self.dim() - 1),
                                          {self.size(-3) * size[0] * size[1], patches.y.count * patches.x.count});
    set_output_raw_strided(0, sizes, {}, self.options());
    return patches;
  }
};

void im2col(const Patches& patches, const Tensor& self, IntArrayRef /*size*/, IntArrayRef /*dilation*/,
            IntArrayRef padding, IntArrayRef /*stride*/, const Tensor& out) {
  const bool pads = padding[0] > 0 || padding[1] > 0;
  const Tensor padded = pads ? at::constant_pad_nd(self, {padding[1], padding[1], padding[0], padding[0]}) : self;
  const auto unfold = [](const Tensor& tensor, int64_t dim, const PoolWindow& window) {
    return tensor.unfold(dim, window.reach, window.step).slice(-1, 0, window.reach, window.dilation);
  };
  const Tensor windows = unfold(unfold(padded, -2, patches.y.window), -2, patches.x.window);
  kernels::copy(patches.split(out), windows.transpose(-3, -2));
}

struct Col2Im : at::impl::MetaBase {
  Patches meta(const Tensor& self, IntArrayRef image, IntArrayRef size, IntArrayRef dilation, IntArrayRef padding,
               IntArrayRef stride) {
    check_dtype("col2im", self.scalar_type(), kInexacts | kBools);
    check_pairs("col2im", {image, size, dilation, padding, stride});
    at::native::col2im_shape_check(self, {}, image[0], image[1], size[0], size[1], dilation[0], dilation[1], padding[0],
                                   padding[1], stride[0], stride[1]);
    at::DimVector sizes = with_last(self.sizes(), {self.size(-2) / (size[0] * size[1]), image[0]});
    sizes.push_back(image[1]);
    set_output_raw_strided(0, sizes, {}, self.options());
    return {image, size, dilation, padding, stride};
  }
};

void col2im(const Patches& patches, const Tensor& self, IntArrayRef /*image*/, IntArrayRef /*size*/,
            IntArrayRef /*dilation*/, IntArrayRef /*padding*/, IntArrayRef /*stride*/, const Tensor& out) {
  const Tensor unfolded =
      patches.split(self).reshape(with_last(out.sizes(), {patches.y.output_size, patches.x.output_size}));
  kernels::resample(out, unfolded, out.dim() - 2,
                    {patches.y.folding(self.scalar_type()), patches.x.folding(self.scalar_type())});
}

// Deals the windows to so many layers that those of a layer do not overlap, and sums the layers. The windows of a long
// signal would make a sparse matrix larger than the data.
void add_windows(Tensor& sums, const Tensor& windows, int64_t dim, int64_t step) {
  const int64_t count = windows.size(dim), size = windows.size(-1), depth = std::min(ceil_div(size, step), count);
  at::DimVector sizes(sums.sizes());
  sizes.insert(sizes.begin(), depth);
  const Tensor layers = depth == 1 ? sums.unsqueeze(0) : empty(sizes, sums.options());
  kernels::fill(layers, 0);
  const auto deal = [&](int64_t first, int64_t rounds, int64_t width) {
    const auto in_rounds = [&](const Tensor& tensor, int64_t along) {
      return tensor.narrow(along, first, rounds * width).unflatten(along, {rounds, width});
    };
    kernels::copy(in_rounds(layers.unfold(dim + 1, size, step), dim + 1).diagonal(0, 0, dim + 2),
                  in_rounds(windows, dim).movedim(dim + 1, -1));
  };
  deal(0, count / depth, depth);
  if (count % depth != 0) deal(count - count % depth, 1, count % depth);
  if (depth > 1) at::sum_out(sums, layers, 0, /*keepdim=*/false, sums.scalar_type());
}

Tensor unfold_backward(const Tensor& grad, IntArrayRef input_sizes, int64_t dim, int64_t size, int64_t step) {
  if (const c10::ScalarType dtype = grad.scalar_type(); dtype != at::kBool && !c10::isSignedType(dtype)) {
    // Sums wrap alike with and without a sign.
    const std::array signed_dtypes{at::kChar, at::kShort, at::kInt, at::kLong};
    const Tensor bits = grad.view(signed_dtypes[std::countr_zero(grad.itemsize())]);
    return unfold_backward(bits, input_sizes, dim, size, step).view(dtype);
  }
  Tensor grad_input = empty(input_sizes, grad.options());
  dim = at::maybe_wrap_dim(dim, grad_input.dim());
  check_operand("unfold_backward", "a gradient", grad, grad_input.unfold(dim, size, step).sizes(), grad.scalar_type());
  if (grad.numel() == 0) return grad_input.zero_();
  if (input_sizes.empty()) return grad_input.copy_(grad[0]);
  add_windows(grad_input, grad, dim, step);
  return grad_input;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<Im2Col>(m, "im2col", "im2col.out", im2col);
  structured<Col2Im>(m, "col2im", "col2im.out", col2im);
  m.impl("unfold_backward", unfold_backward);
}

}  // namespace torch_vk::ops
