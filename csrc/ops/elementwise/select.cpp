// Operators whose every result is one of their operands: where, masked_fill, the extremes and clamping.
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/native/TensorCompare.h>
#include <ATen/ops/clamp_max_meta.h>
#include <ATen/ops/clamp_meta.h>
#include <ATen/ops/clamp_min_meta.h>
#include <ATen/ops/fmax_meta.h>
#include <ATen/ops/fmin_meta.h>
#include <ATen/ops/heaviside_meta.h>
#include <ATen/ops/maximum_meta.h>
#include <ATen/ops/minimum_meta.h>
#include <ATen/ops/where_native.h>

#include "backend/tensor.h"
#include "ops/support/pointwise.h"

namespace torch_vk::ops {
namespace {

using at::Scalar;
using at::Tensor;
using enum kernels::Dtypes;
using kernels::Elementwise;
using namespace at::meta;

void where(at::TensorIterator& iter) {
  static const Elementwise kernel("where", "condition != 0 ? a : b",
                                  {.inputs = {"condition", "a", "b"}, .keep_dtypes = true});
  kernel(iter);
}

// `value` is a Scalar, or a tensor with no dimensions.
template <class Value>
void masked_fill_into(const Tensor& out, const Tensor& self, const Tensor& mask, const Value& value) {
  TORCH_CHECK(mask.scalar_type() == at::kBool, "masked_fill_ only supports boolean masks, but got mask with dtype ",
              mask.dtype());
  at::TensorIteratorConfig config;
  config.set_check_mem_overlap(false).check_all_same_dtype(false).resize_outputs(false).allow_cpu_scalars(true);
  config.add_output(out).add_const_input(self).add_const_input(mask);
  if constexpr (std::is_same_v<Value, Scalar>) {
    static const Elementwise kernel("masked_fill", "mask != 0 ? value : x",
                                    {.inputs = {"x", "mask"}, .scalars = {"value"}, .keep_dtypes = true});
    at::TensorIterator iter = config.build();
    // The half types raise on overflow like the others, although the kernel holds them as float32.
    const c10::ScalarType dtype = self.scalar_type();
    kernel(iter, dtype == at::kHalf       ? Scalar(value.toHalf())
                 : dtype == at::kBFloat16 ? Scalar(value.toBFloat16())
                                          : value);
  } else {
    static const Elementwise kernel("masked_fill", "mask != 0 ? convert(Common, value) : x",
                                    {.inputs = {"x", "mask", "value"}, .keep_dtypes = true});
    TORCH_CHECK(value.dim() == 0, "masked_fill_ only supports a 0-dimensional value tensor, but got tensor with ",
                value.dim(), " dimension(s).");
    // Only the host can tell whether a real tensor would lose an imaginary part.
    if (value.is_cpu() || (value.is_complex() && !self.is_complex()))
      return masked_fill_into(out, self, mask, value.item());
    at::TensorIterator iter = config.add_owned_const_input(value.is_alias_of(out) ? value.clone() : value).build();
    kernel(iter);
  }
}

template <class Value>
Tensor& masked_fill_(Tensor& self, const Tensor& mask, const Value& value) {
  if (at::has_internal_overlap(self) == at::MemOverlap::Yes) {
    TORCH_WARN("Use of masked_fill_ on expanded tensors is deprecated. Clone the tensor first.");
  }
  at::assert_no_partial_overlap(self, mask);
  masked_fill_into(self, self, mask, value);
  return self;
}

// One pass, where ATen would copy and then fill.
template <class Value>
Tensor masked_fill(const Tensor& self, const Tensor& mask, const Value& value) {
  Tensor out = empty(at::infer_size_dimvector(self.sizes(), mask.sizes()), self.options());
  masked_fill_into(out, self, mask, value);
  return out;
}

void clamp(at::TensorIteratorBase& iter, const Tensor& /*self*/, at::OptionalScalarRef low,
           at::OptionalScalarRef high) {
  static const Elementwise kernel("clamp", "minimum(maximum(x, low), high)",
                                  {.inputs = {"x"}, .scalars = {"low", "high"}, .dtypes = kIntegers | kFloats});
  if (low && high) return kernel(iter, low.get(), high.get());
  find_pointwise(low ? "clamp_min" : "clamp_max")(iter, low ? low.get() : high.get());
}

void clamp_tensor(at::TensorIteratorBase& iter, const Tensor& /*self*/, const at::OptionalTensorRef& low,
                  const at::OptionalTensorRef& high) {
  static const Elementwise kernel("clamp", "minimum(maximum(x, low), high)",
                                  {.inputs = {"x", "low", "high"}, .dtypes = kIntegers | kFloats});
  (low && high ? kernel : find_pointwise(low ? "maximum" : "minimum"))(iter);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  at::native::where_kernel.set_privateuse1_dispatch_ptr(where);
  m.impl("where.self", static_cast<Tensor (*)(const Tensor&, const Tensor&, const Tensor&)>(at::native::where));
  m.impl("where.self_out", at::native::where_self_out);
  m.impl("masked_fill.Scalar", masked_fill<Scalar>);
  m.impl("masked_fill.Tensor", masked_fill<Tensor>);
  m.impl("masked_fill_.Scalar", masked_fill_<Scalar>);
  m.impl("masked_fill_.Tensor", masked_fill_<Tensor>);

  binary<structured_maximum>(m, "maximum", "maximum(a, b)", kReals);
  binary<structured_minimum>(m, "minimum", "minimum(a, b)", kReals);
  binary<structured_fmax>(m, "fmax", "a > b || isnan(b) ? a : b", kReals);
  binary<structured_fmin>(m, "fmin", "a < b || isnan(b) ? a : b", kReals);
  binary<structured_heaviside>(m, "heaviside", "a == 0 ? b : T(a > 0)", kReals);

  pointwise<structured_clamp>(m, "clamp", clamp);
  pointwise<structured_clamp_Tensor>(m, "clamp.Tensor", clamp_tensor);
  pointwise<structured_clamp_min>(m, "clamp_min", "maximum(x, low)",
                                  {.inputs = {"x"}, .scalars = {"low"}, .dtypes = kReals});
  pointwise<structured_clamp_max>(m, "clamp_max", "minimum(x, high)",
                                  {.inputs = {"x"}, .scalars = {"high"}, .dtypes = kReals});
  binary<structured_clamp_min_Tensor>(m, "clamp_min.Tensor", "maximum(a, b)", kReals);
  binary<structured_clamp_max_Tensor>(m, "clamp_max.Tensor", "minimum(a, b)", kReals);
}

}  // namespace torch_vk::ops
