// Sampling images and volumes at the points of a grid.
#include "kernels/image/grid_sample.h"

#include "backend/tensor.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::native::detail::GridSamplerInterpolation;
using at::native::detail::GridSamplerPadding;
using enum kernels::Dtypes;
using kernels::check_dtype;

constexpr const char* kName = "grid_sampler";

kernels::GridSampling check(int dims, const Tensor& input, const Tensor& grid, int64_t interpolation, int64_t padding,
                            bool align_corners) {
  at::native::check_grid_sampler_common(input, grid);
  TORCH_CHECK(input.dim() == dims + 2 && grid.dim() == dims + 2, kName, ": expected ", dims + 2,
              "D input and grid, but got sizes ", input.sizes(), " and ", grid.sizes());
  TORCH_CHECK(dims == 2 || interpolation != 2, kName, ": bicubic interpolation only supports 4D input");
  check_dtype(kName, input.scalar_type(), kFloats);
  check_operand(kName, "grid", grid, grid.sizes(), input.scalar_type());
  TORCH_CHECK(interpolation >= 0 && interpolation <= 2 && padding >= 0 && padding <= 2, kName,
              ": the interpolation and padding modes must be 0, 1 or 2, but got ", interpolation, " and ", padding);
  return {static_cast<GridSamplerInterpolation>(interpolation), static_cast<GridSamplerPadding>(padding),
          align_corners};
}

at::DimVector output_sizes(const Tensor& input, const Tensor& grid) {
  return with_last(input.sizes(), grid.sizes().slice(1, grid.dim() - 2));
}

template <int kDims>
Tensor grid_sampler(const Tensor& input, const Tensor& grid, int64_t interpolation, int64_t padding,
                    bool align_corners) {
  const kernels::GridSampling sampling = check(kDims, input, grid, interpolation, padding, align_corners);
  Tensor output = empty(output_sizes(input, grid), input.options());
  kernels::grid_sample(output, input, grid, sampling);
  return output;
}

template <int kDims>
std::tuple<Tensor, Tensor> grid_sampler_backward(const Tensor& grad_output, const Tensor& input, const Tensor& grid,
                                                 int64_t interpolation, int64_t padding, bool align_corners,
                                                 std::array<bool, 2> wanted) {
  check_same_device(kName, {&grad_output, &input});
  const kernels::GridSampling sampling = check(kDims, input, grid, interpolation, padding, align_corners);
  check_operand(kName, "grad_output", grad_output, output_sizes(input, grid), input.scalar_type());
  const Tensor grad_input = wanted[0] ? empty(input.sizes(), input.options()) : Tensor();
  // ATen always gives this one, wanted or not.
  const Tensor grad_grid = empty(grid.sizes(), grid.options());
  kernels::grid_sample_backward(grad_input, grad_grid, grad_output, input, grid, sampling);
  return {grad_input, grad_grid};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("grid_sampler_2d", grid_sampler<2>);
  m.impl("grid_sampler_3d", grid_sampler<3>);
  m.impl("grid_sampler_2d_backward", grid_sampler_backward<2>);
  m.impl("grid_sampler_3d_backward", grid_sampler_backward<3>);
}

}  // namespace torch_vk::ops
