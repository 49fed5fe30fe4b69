// Fourier transforms. All of `torch.fft`, `stft` and `istft`, and their gradients, are ATen's compositions of these.
#include "kernels/fft/fft.h"

#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/native/Resize.h>
#include <ATen/native/SpectralOpsUtils.h>

#include <cmath>
#include <span>

#include "backend/tensor.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::DimVector;
using at::IntArrayRef;
using at::Tensor;
using enum kernels::Dtypes;
using kernels::check_dtype;

DimVector checked_dims(const char* name, const Tensor& self, IntArrayRef dims) {
  TORCH_CHECK(c10::elementSize(c10::toRealValueType(self.scalar_type())) >= 4, name, ": Unsupported dtype ",
              self.scalar_type());
  TORCH_CHECK(self.dim() > 0 && !dims.empty(), name, ": expected at least one dimension to transform");
  at::dim_list_to_bitset(dims, self.dim());  // Refuses a repeated one.
  DimVector wrapped(dims);
  for (int64_t& dim : wrapped) {
    dim = c10::maybe_wrap_dim(dim, self.dim());
    TORCH_CHECK(self.size(dim) > 0, name, ": Invalid number of data points (0) specified");
  }
  return wrapped;
}

double scale_for(int64_t normalization, IntArrayRef signal_sizes, IntArrayRef dims) {
  using at::native::fft_norm_mode;
  double count = 1;
  for (const int64_t dim : dims) count *= static_cast<double>(signal_sizes[dim]);
  const auto mode = static_cast<fft_norm_mode>(normalization);
  return mode == fft_norm_mode::none ? 1 : mode == fft_norm_mode::by_root_n ? 1 / std::sqrt(count) : 1 / count;
}

void sort_outermost_first(std::span<int64_t> dims, const Tensor& tensor) {
  std::ranges::sort(dims, {}, [&](int64_t dim) { return std::pair(-tensor.stride(dim), dim); });
}

// Laid out as on the CPU, which is what `torch.compile` expects: `dims` innermost, inside the others in `self`'s order.
Tensor empty_result(const Tensor& self, IntArrayRef sizes, IntArrayRef dims, c10::ScalarType dtype) {
  DimVector order;
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (std::ranges::find(dims, dim) == dims.end()) order.push_back(dim);
  }
  sort_outermost_first(order, self);
  order.append(dims.begin(), dims.end());
  DimVector strides(sizes.size());
  for (int64_t stride = 1; !order.empty(); order.pop_back()) {
    strides[order.back()] = std::exchange(stride, stride * std::max<int64_t>(sizes[order.back()], 1));
  }
  return empty_strided(sizes, strides, self.options().dtype(dtype));
}

// Transforms `input` along the last of `dims`, and then the result along the others.
void transform_all(const Tensor& output, const Tensor& input, IntArrayRef dims, bool inverse, double scale) {
  kernels::fft(output, input,
               {.dim = dims.back(), .length = input.size(dims.back()), .inverse = inverse, .scale = scale});
  for (const int64_t dim : dims.slice(0, dims.size() - 1)) {
    kernels::fft(output, output, {.dim = dim, .length = output.size(dim), .inverse = inverse});
  }
}

Tensor complex_to_complex(const Tensor& self, IntArrayRef dim, int64_t normalization, bool forward) {
  check_dtype("_fft_c2c", self.scalar_type(), kComplexes);
  if (dim.empty()) return self.clone();
  DimVector dims = checked_dims("_fft_c2c", self, dim);
  sort_outermost_first(dims, self);
  Tensor output = empty_result(self, self.sizes(), dims, self.scalar_type());
  transform_all(output, self, dims, !forward, scale_for(normalization, self.sizes(), dims));
  return output;
}

Tensor real_to_complex(const Tensor& self, IntArrayRef dim, int64_t normalization, bool onesided) {
  check_dtype("_fft_r2c", self.scalar_type(), kFloats);
  DimVector dims = checked_dims("_fft_r2c", self, dim);
  sort_outermost_first({dims.data(), dims.size() - 1}, self);
  DimVector sizes(self.sizes());
  if (onesided) sizes[dims.back()] = sizes[dims.back()] / 2 + 1;
  Tensor output = empty_result(self, sizes, dims, c10::toComplexType(self.scalar_type()));
  transform_all(output, self, dims, /*inverse=*/false, scale_for(normalization, self.sizes(), dims));
  return output;
}

Tensor complex_to_real(const Tensor& self, IntArrayRef dim, int64_t normalization, int64_t length) {
  check_dtype("_fft_c2r", self.scalar_type(), kComplexes);
  const DimVector dims = checked_dims("_fft_c2r", self, dim);
  const int64_t last = dims.back();
  TORCH_CHECK(length > 0 && self.size(last) > length / 2, "_fft_c2r: cannot make a signal of length ", length, " from ",
              self.size(last), " frequencies. It takes length / 2 + 1.");
  Tensor input = self;
  if (dims.size() > 1) input = complex_to_complex(input, {dims.data(), dims.size() - 1}, 0, /*forward=*/false);
  DimVector sizes(self.sizes());
  sizes[last] = length;
  Tensor output = empty_result(input, sizes, last, c10::toRealValueType(input.scalar_type()));
  kernels::fft(output, input,
               {.dim = last, .length = length, .inverse = true, .scale = scale_for(normalization, sizes, dims)});
  return output;
}

template <auto kTransform, class Last>
Tensor& into(const Tensor& self, IntArrayRef dim, int64_t normalization, Last last, Tensor& out) {
  check_same_device("fft", {&self, &out});
  const Tensor result = kTransform(self, dim, normalization, last);
  TORCH_CHECK(c10::canCast(result.scalar_type(), out.scalar_type()), "fft: a result of dtype ", result.scalar_type(),
              " cannot be written to an out tensor of dtype ", out.scalar_type());
  at::native::resize_output(out, result.sizes());
  return out.copy_(result);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_fft_c2c", complex_to_complex);
  m.impl("_fft_r2c", real_to_complex);
  m.impl("_fft_c2r", complex_to_real);
  m.impl("_fft_c2c.out", into<complex_to_complex, bool>);
  m.impl("_fft_r2c.out", into<real_to_complex, bool>);
  m.impl("_fft_c2r.out", into<complex_to_real, int64_t>);
}

}  // namespace torch_vk::ops
