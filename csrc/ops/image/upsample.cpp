// Resizing by interpolation, in every mode, and its gradients.
#include <ATen/ops/_upsample_bicubic2d_aa_backward_meta.h>
#include <ATen/ops/_upsample_bicubic2d_aa_meta.h>
#include <ATen/ops/_upsample_bilinear2d_aa_backward_meta.h>
#include <ATen/ops/_upsample_bilinear2d_aa_meta.h>
#include <ATen/ops/_upsample_nearest_exact1d_backward_meta.h>
#include <ATen/ops/_upsample_nearest_exact1d_meta.h>
#include <ATen/ops/_upsample_nearest_exact2d_backward_meta.h>
#include <ATen/ops/_upsample_nearest_exact2d_meta.h>
#include <ATen/ops/_upsample_nearest_exact3d_backward_meta.h>
#include <ATen/ops/_upsample_nearest_exact3d_meta.h>
#include <ATen/ops/upsample_bicubic2d_backward_meta.h>
#include <ATen/ops/upsample_bicubic2d_meta.h>
#include <ATen/ops/upsample_bilinear2d_backward_meta.h>
#include <ATen/ops/upsample_bilinear2d_meta.h>
#include <ATen/ops/upsample_linear1d_backward_meta.h>
#include <ATen/ops/upsample_linear1d_meta.h>
#include <ATen/ops/upsample_nearest1d_backward_meta.h>
#include <ATen/ops/upsample_nearest1d_meta.h>
#include <ATen/ops/upsample_nearest2d_backward_meta.h>
#include <ATen/ops/upsample_nearest2d_meta.h>
#include <ATen/ops/upsample_nearest3d_backward_meta.h>
#include <ATen/ops/upsample_nearest3d_meta.h>
#include <ATen/ops/upsample_trilinear3d_backward_meta.h>
#include <ATen/ops/upsample_trilinear3d_meta.h>

#include "backend/compat.h"
#include "backend/tensor.h"
#include "kernels/image/interpolation.h"
#include "kernels/image/resample.h"
#include "kernels/launch/dtypes.h"
#include "ops/support/structured.h"

#if TORCH_VK_HAS_LANCZOS
#include <ATen/ops/_upsample_lanczos2d_aa_backward_meta.h>
#include <ATen/ops/_upsample_lanczos2d_aa_meta.h>
#endif

namespace torch_vk::ops {
namespace {

using at::Tensor;
using kernels::Direction;
using kernels::Filter;
using enum kernels::Dtypes;
using kernels::check_dtype;

// What follows the source in any of the operators' signatures.
struct Options {
  void take(c10::IntArrayRef /*sizes*/) {}
  void take(bool value) { align_corners = value; }
  void take(std::optional<double> value) { scale_factors.push_back(value); }
  void take(const Tensor& tensor) { target = &tensor; }

  bool align_corners = false;
  c10::SmallVector<std::optional<double>, 3> scale_factors;
  const Tensor* target = nullptr;
};

struct Resize {
  void operator()(const Tensor& source, const auto&... rest) const {
    Options options;
    (options.take(rest), ...);
    run(*options.target, source, options);
  }

  bool picks() const { return filter == Filter::nearest || filter == Filter::nearest_exact; }
  bool forward() const { return direction == Direction::forward; }

  // To pick the CPU's pixel at a tie, we must know which kind of kernel it would run.
  bool cpu_kernel_is_generic(const Tensor& input, const Tensor& output) const {
    if (!forward()) return false;
    if (!picks() || input.dim() == 3) return true;
    const auto channels_last = input.dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
    const bool small = input.dim() == 4 && output.size(2) + output.size(3) <= 128;
    return !small && (!input.is_contiguous(channels_last) || input.size(1) <= 3);
  }

  // A factor near one can leave a size unchanged. These are the cases in which the CPU then ignores the factor.
  bool keeps_unchanged_axes(const Tensor& input, const Tensor& output) const {
    if (picks()) return false;
    if (filter == Filter::linear || input.scalar_type() == at::kByte) return true;
    return forward() ? filter != Filter::cubic : filter == Filter::cubic && input.sizes() == output.sizes();
  }

  void run(const Tensor& target, const Tensor& source, const Options& options) const {
    const c10::ScalarType dtype = source.scalar_type();
    const bool bytes = dtype == at::kByte && forward() && (picks() || source.dim() == 4);
    if (!bytes) check_dtype(name, dtype, kFloats);
    const Tensor& input = forward() ? source : target;
    const Tensor& output = forward() ? target : source;

    kernels::AxisMaps maps;
    for (int64_t dim = 2; dim < input.dim(); ++dim) {
      const kernels::Interpolation rule{.filter = filter,
                                        .input_size = input.size(dim),
                                        .output_size = output.size(dim),
                                        .scale_factor = options.scale_factors[dim - 2],
                                        .align_corners = options.align_corners,
                                        .dtype = dtype,
                                        .generic = cpu_kernel_is_generic(input, output)};
      const bool kept = rule.input_size == rule.output_size && keeps_unchanged_axes(input, output);
      maps.push_back(kept ? nullptr : kernels::axis_map(rule, direction, dtype));
    }
    if (!bytes || picks() || !maps[0] || !maps[1]) return kernels::resample(target, source, 2, maps);

    // As in Pillow, an image of bytes is resized along its width, rounded, and then resized along its height.
    const Tensor between = empty({input.size(0), input.size(1), input.size(2), output.size(3)},
                                 input.options().memory_format(output.suggest_memory_format()));
    kernels::resample(between, source, 3, {maps[1]});
    kernels::resample(target, between, 2, {maps[0]});
  }

  const char* name;
  Filter filter;
  Direction direction;
};

}  // namespace

#define REGISTER_RESIZE(op, filter)                                                                           \
  structured<at::meta::structured_##op>(m, #op, #op ".out", Resize{#op, Filter::filter, Direction::forward}); \
  structured<at::meta::structured_##op##_backward>(m, #op "_backward", #op "_backward.grad_input",            \
                                                   Resize{#op "_backward", Filter::filter, Direction::backward})

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  REGISTER_RESIZE(upsample_nearest1d, nearest);
  REGISTER_RESIZE(upsample_nearest2d, nearest);
  REGISTER_RESIZE(upsample_nearest3d, nearest);
  REGISTER_RESIZE(_upsample_nearest_exact1d, nearest_exact);
  REGISTER_RESIZE(_upsample_nearest_exact2d, nearest_exact);
  REGISTER_RESIZE(_upsample_nearest_exact3d, nearest_exact);
  REGISTER_RESIZE(upsample_linear1d, linear);
  REGISTER_RESIZE(upsample_bilinear2d, linear);
  REGISTER_RESIZE(upsample_trilinear3d, linear);
  REGISTER_RESIZE(upsample_bicubic2d, cubic);
  REGISTER_RESIZE(_upsample_bilinear2d_aa, antialiased_linear);
  REGISTER_RESIZE(_upsample_bicubic2d_aa, antialiased_cubic);
#if TORCH_VK_HAS_LANCZOS
  REGISTER_RESIZE(_upsample_lanczos2d_aa, antialiased_lanczos);
#endif
}

}  // namespace torch_vk::ops
