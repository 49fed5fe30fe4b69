// Max unpooling, and fractional max pooling, whose gradient is unpooling that adds.
#include <ATen/native/FractionalMaxPooling.h>
#include <ATen/ops/fractional_max_pool2d_meta.h>
#include <ATen/ops/fractional_max_pool3d_meta.h>

#include "kernels/copy/copy.h"
#include "kernels/image/fractional_max_pool.h"
#include "kernels/index/index.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using c10::IntArrayRef;
using kernels::Combine;
using enum kernels::Dtypes;
using kernels::check_dtype;

// Puts each value at the place that its index names in the last `dims` dimensions, and zeros elsewhere.
void unpool(const char* name, const Tensor& out, const Tensor& values, const Tensor& indices, int64_t dims,
            Combine combine) {
  const Tensor planes = out.flatten(-dims);
  kernels::fill(planes, 0);
  kernels::scatter(kernels::Selection::elements(name, planes, planes.dim() - 1, indices.flatten(-dims)),
                   values.flatten(-dims), combine);
  if (!planes.is_alias_of(out)) kernels::copy(out, planes.view(out.sizes()));
}

void check_planes(const char* name, const Tensor& self, int64_t dims, IntArrayRef output_size) {
  check_dtype(name, self.scalar_type(), kFloats);
  TORCH_CHECK(self.dim() == dims + 1 || self.dim() == dims + 2, name, ": Expected a ", dims + 1, "D or ", dims + 2,
              "D input, but got shape ", self.sizes());
  TORCH_CHECK(c10::multiply_integers(self.sizes().slice(1)) > 0, name,
              ": Expected input to have non-zero size for non-batch dimensions, but got ", self.sizes());
  TORCH_CHECK(std::ssize(output_size) == dims && std::ranges::min(output_size) >= 0, name, ": output_size must be ",
              dims, " non-negative numbers, but got ", output_size);
}

struct MaxUnpool : at::impl::MetaBase {
  void shape(int64_t dims, const Tensor& self, const Tensor& indices, IntArrayRef output_size) {
    check_planes("max_unpool", self, dims, output_size);
    TORCH_CHECK(indices.scalar_type() == at::kLong,
                "max_unpool: elements in indices should be type int64 but got: ", indices.scalar_type());
    TORCH_CHECK(indices.sizes() == self.sizes(), "max_unpool: Expected shape of indices to be ", self.sizes(),
                ", as the input's, but got ", indices.sizes());
    set_output_raw_strided(0, with_last(self.sizes(), output_size), {},
                           dims == 2 ? image_options(self, dims) : self.options());
  }
};

struct MaxUnpool2d : MaxUnpool {
  void meta(const Tensor& self, const Tensor& indices, IntArrayRef output_size) {
    shape(2, self, indices, output_size);
  }
};

struct MaxUnpool3d : MaxUnpool {
  void meta(const Tensor& self, const Tensor& indices, IntArrayRef output_size, IntArrayRef stride,
            IntArrayRef padding) {
    TORCH_CHECK(stride.size() == 3 && padding.size() == 3 && std::ranges::min(stride) > 0,
                "max_unpool3d: Expected three positive strides and three paddings, but got ", stride, " and ", padding);
    shape(3, self, indices, output_size);
  }
};

void max_unpool2d(const Tensor& self, const Tensor& indices, IntArrayRef /*output_size*/, const Tensor& out) {
  unpool("max_unpool2d", out, self, indices, 2, Combine::replace);
}

void max_unpool3d(const Tensor& self, const Tensor& indices, IntArrayRef /*output_size*/, IntArrayRef /*stride*/,
                  IntArrayRef /*padding*/, const Tensor& out) {
  unpool("max_unpool3d", out, self, indices, 3, Combine::replace);
}

template <int64_t kDims>
void fractional_max_pool(const Tensor& self, IntArrayRef kernel_size, IntArrayRef /*output_size*/,
                         const Tensor& samples, const Tensor& output, const Tensor& indices) {
  at::native::fractional_max_pool_check_shape<kDims>(self, samples);
  TORCH_CHECK(std::ranges::min(kernel_size) > 0, "fractional_max_pool: kernel size must be greater than zero, but got ",
              kernel_size);
  kernels::fractional_max_pool(output, indices, self, samples, kernel_size);
}

template <int64_t kDims>
struct FractionalMaxPoolBackward : at::impl::MetaBase {
  void meta(const Tensor& grad_output, const Tensor& self, IntArrayRef /*kernel_size*/, IntArrayRef output_size,
            const Tensor& indices) {
    const char* name = "fractional_max_pool_backward";
    check_planes(name, self, kDims, output_size);
    check_operand(name, "grad_output", grad_output, with_last(self.sizes(), output_size), self.scalar_type());
    check_operand(name, "indices", indices, grad_output.sizes(), at::kLong);
    set_output_raw_strided(0, self.sizes(), {}, self.options());
  }
};

void fractional_max_pool_backward(const Tensor& grad_output, const Tensor& /*self*/, IntArrayRef /*kernel_size*/,
                                  IntArrayRef output_size, const Tensor& indices, const Tensor& grad_input) {
  unpool("fractional_max_pool_backward", grad_input, grad_output, indices, std::ssize(output_size), Combine::sum);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<MaxUnpool2d>(m, "max_unpool2d", "max_unpool2d.out", max_unpool2d);
  structured<MaxUnpool3d>(m, "max_unpool3d", "max_unpool3d.out", max_unpool3d);
  structured<at::meta::structured_fractional_max_pool2d, 2>(m, "fractional_max_pool2d", "fractional_max_pool2d.output",
                                                            fractional_max_pool<2>);
  structured<at::meta::structured_fractional_max_pool3d, 2>(
      m, "fractional_max_pool3d", "fractional_max_pool3d.output",
      [](const auto& /*precomputed*/, const auto&... all) { fractional_max_pool<3>(all...); });
  structured<FractionalMaxPoolBackward<2>>(m, "fractional_max_pool2d_backward",
                                           "fractional_max_pool2d_backward.grad_input", fractional_max_pool_backward);
  structured<FractionalMaxPoolBackward<3>>(m, "fractional_max_pool3d_backward",
                                           "fractional_max_pool3d_backward.grad_input", fractional_max_pool_backward);
}

}  // namespace torch_vk::ops
