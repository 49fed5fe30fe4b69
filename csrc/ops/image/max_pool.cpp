// Max pooling, with sliding and adaptive windows.
#include "kernels/image/max_pool.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/native/Pool.h>
#include <ATen/ops/adaptive_max_pool2d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool2d_meta.h>
#include <ATen/ops/adaptive_max_pool3d_backward_meta.h>
#include <ATen/ops/adaptive_max_pool3d_meta.h>
#include <ATen/ops/max_pool2d_native.h>

#include "backend/tensor.h"
#include "kernels/copy/copy.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using kernels::PoolWindow;
using enum kernels::Dtypes;
using kernels::check_dtype;

// From this size on, a window that covers a whole image is too much for one thread.
constexpr int64_t kLargeWindow = 2048;

struct Sliding {
  c10::SmallVector<PoolWindow, 3> windows;
  at::DimVector output_sizes;
};

// Checks the arguments. A list of one number stands for every dimension.
Sliding slide(size_t dims, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
              IntArrayRef dilation, bool ceil_mode) {
  const char* name = dims == 2 ? "max_pool2d" : "max_pool3d";
  const auto expand = [&](const char* argument, IntArrayRef list) {
    TORCH_CHECK(list.size() == 1 || list.size() == dims, name, ": ", argument,
                " must either be a single int, or a tuple of ", dims == 2 ? "two" : "three", " ints");
    return list.size() == 1 ? at::DimVector(dims, list[0]) : at::DimVector(list);
  };
  const at::DimVector k = expand("kernel_size", kernel_size);
  const at::DimVector s = stride.empty() ? k : expand("stride", stride);
  const at::DimVector p = expand("padding", padding);
  const at::DimVector d = expand("dilation", dilation);
  const size_t rank = self.sizes().size();
  TORCH_CHECK(rank == dims + 1 || rank == dims + 2, name, ": non-empty ", dims + 1, "D or ", dims + 2,
              "D (batch mode) tensor expected for input, but got shape ", self.sizes());
  check_dtype(name, self.scalar_type(), kIntegers | kFloats);

  Sliding sliding;
  const IntArrayRef in = self.sizes().slice(rank - dims);
  at::DimVector out;
  for (size_t i = 0; i < dims; ++i) {
    out.push_back(at::native::pooling_output_shape(in[i], k[i], p[i], s[i], d[i], ceil_mode));
    sliding.windows.push_back(PoolWindow::sliding(k[i], s[i], p[i], d[i]));
  }
  const int64_t channels = self.sizes()[rank - dims - 1];
  if (dims == 2) {
    at::native::pool2d_shape_check(self, k[0], k[1], s[0], s[1], p[0], p[1], d[0], d[1], channels, in[0], in[1], out[0],
                                   out[1], self.suggest_memory_format());
  } else {
    at::native::pool3d_shape_check(self, channels, k[0], k[1], k[2], s[0], s[1], s[2], p[0], p[1], p[2], d[0], d[1],
                                   d[2], in[0], in[1], in[2], out[0], out[1], out[2], name);
  }
  sliding.output_sizes = with_last(self.sizes(), out);
  return sliding;
}

// As on the CPU, a volume without a batch keeps its channels last too. Otherwise the options decide.
at::DimVector unbatched_strides(size_t dims, const Tensor& self, IntArrayRef sizes) {
  if (dims != 3 || self.dim() != 4 || self.is_contiguous() ||
      !self.unsqueeze(0).is_contiguous(at::MemoryFormat::ChannelsLast3d))
    return {};
  return {1, sizes[2] * sizes[3] * sizes[0], sizes[3] * sizes[0], sizes[0]};
}

template <size_t kDims>
struct MaxPool : at::impl::MetaBase {
  Sliding meta(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
               IntArrayRef dilation, bool ceil_mode) {
    Sliding sliding = slide(kDims, self, kernel_size, stride, padding, dilation, ceil_mode);
    const at::DimVector strides = unbatched_strides(kDims, self, sliding.output_sizes);
    set_output_raw_strided(0, sliding.output_sizes, strides, image_options(self, kDims));
    set_output_raw_strided(1, sliding.output_sizes, strides, image_options(self, kDims).dtype(at::kLong));
    return sliding;
  }
};

template <size_t kDims>
struct MaxPoolBackward : at::impl::MetaBase {
  Sliding meta(const Tensor& grad_output, const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride,
               IntArrayRef padding, IntArrayRef dilation, bool ceil_mode, const Tensor& indices) {
    Sliding sliding = slide(kDims, self, kernel_size, stride, padding, dilation, ceil_mode);
    check_operand("max_pool_backward", "grad_output", grad_output, sliding.output_sizes, self.scalar_type());
    check_operand("max_pool_backward", "indices", indices, sliding.output_sizes, at::kLong);
    set_output_raw_strided(0, self.sizes(), unbatched_strides(kDims, self, self.sizes()), image_options(self, kDims));
    return sliding;
  }
};

void max_pool(const Sliding& sliding, const Tensor& self, IntArrayRef /*kernel_size*/, IntArrayRef /*stride*/,
              IntArrayRef /*padding*/, IntArrayRef /*dilation*/, bool /*ceil_mode*/, const Tensor& output,
              const Tensor& indices) {
  kernels::max_pool(output, indices, self, sliding.windows);
}

void max_pool_backward(const Sliding& sliding, const Tensor& grad_output, const Tensor& /*self*/,
                       IntArrayRef /*kernel_size*/, IntArrayRef /*stride*/, IntArrayRef /*padding*/,
                       IntArrayRef /*dilation*/, bool /*ceil_mode*/, const Tensor& indices, const Tensor& grad_input) {
  kernels::max_pool_backward(grad_input, grad_output, indices, sliding.windows);
}

// ATen's version always makes indices, which can be more bytes than the input. Only a gradient needs them.
Tensor max_pool2d(const Tensor& self, IntArrayRef kernel_size, IntArrayRef stride, IntArrayRef padding,
                  IntArrayRef dilation, bool ceil_mode) {
  const bool differentiated = (at::GradMode::is_enabled() && self.requires_grad()) || self._fw_grad(0).defined();
  if (differentiated || at::isTensorSubclassLike(self) || self.is_neg() || self._is_zerotensor()) {
    return at::native::max_pool2d(self, kernel_size, stride, padding, dilation, ceil_mode);
  }
  const Sliding sliding = slide(2, self, kernel_size, stride, padding, dilation, ceil_mode);
  Tensor output = empty(sliding.output_sizes, image_options(self, 2));
  kernels::max_pool(output, {}, self, sliding.windows);
  return output;
}

c10::SmallVector<PoolWindow, 3> adaptive_windows(int64_t dims, const Tensor& input, const Tensor& output) {
  c10::SmallVector<PoolWindow, 3> windows;
  for (int64_t dim = -dims; dim < 0; ++dim) windows.push_back(PoolWindow::adaptive(input.size(dim), output.size(dim)));
  return windows;
}

void adaptive_max_pool(const Tensor& self, IntArrayRef output_size, const Tensor& output, const Tensor& indices) {
  check_dtype("adaptive_max_pool", self.scalar_type(), kFloats);
  const int64_t dims = std::ssize(output_size);
  if (c10::multiply_integers(output_size) == 1 && self.numel() > kLargeWindow * output.numel()) {
    // A reduction spreads the work. Of several NaNs, it reports the first rather than the last.
    const auto [values, places] = self.flatten(-dims).max(-1);
    kernels::copy(output, values.view(output.sizes()));
    return kernels::copy(indices, places.view(indices.sizes()));
  }
  kernels::max_pool(output, indices, self, adaptive_windows(dims, self, output));
}

template <int64_t kDims>
void adaptive_max_pool_backward(const Tensor& grad_output, const Tensor& self, const Tensor& indices,
                                const Tensor& grad_input) {
  const char* name = "adaptive_max_pool_backward";
  check_dtype(name, self.scalar_type(), kFloats);
  const at::DimVector sizes = with_last(self.sizes(), grad_output.sizes().slice(grad_output.dim() - kDims));
  check_operand(name, "grad_output", grad_output, sizes, self.scalar_type());
  check_operand(name, "indices", indices, sizes, at::kLong);
  kernels::max_pool_backward(grad_input, grad_output, indices, adaptive_windows(kDims, self, grad_output));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("max_pool2d", max_pool2d);
  structured<MaxPool<2>, 2>(m, "max_pool2d_with_indices", "max_pool2d_with_indices.out", max_pool);
  structured<MaxPool<3>, 2>(m, "max_pool3d_with_indices", "max_pool3d_with_indices.out", max_pool);
  structured<MaxPoolBackward<2>>(m, "max_pool2d_with_indices_backward", "max_pool2d_with_indices_backward.grad_input",
                                 max_pool_backward);
  structured<MaxPoolBackward<3>>(m, "max_pool3d_with_indices_backward", "max_pool3d_with_indices_backward.grad_input",
                                 max_pool_backward);
  structured<at::meta::structured_adaptive_max_pool2d, 2>(m, "adaptive_max_pool2d", "adaptive_max_pool2d.out",
                                                          adaptive_max_pool);
  structured<at::meta::structured_adaptive_max_pool3d, 2>(m, "adaptive_max_pool3d", "adaptive_max_pool3d.out",
                                                          adaptive_max_pool);
  structured<at::meta::structured_adaptive_max_pool2d_backward>(
      m, "adaptive_max_pool2d_backward", "adaptive_max_pool2d_backward.grad_input", adaptive_max_pool_backward<2>);
  structured<at::meta::structured_adaptive_max_pool3d_backward>(
      m, "adaptive_max_pool3d_backward", "adaptive_max_pool3d_backward.grad_input", adaptive_max_pool_backward<3>);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, m) { m.impl("max_pool2d", max_pool2d); }

}  // namespace torch_vk::ops
