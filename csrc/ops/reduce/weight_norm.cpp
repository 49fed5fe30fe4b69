// Weight normalization: a direction, `v`, scaled to the lengths `g`, which lie along one dimension.
#include <ATen/OpMathType.h>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/reduce/reduce.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::check_dtype;
using kernels::DimMask;
using kernels::Elementwise;
using kernels::fold;
using kernels::Reduce;

constexpr const char* kName = "weight_norm";

class Directions {
 public:
  Directions(const Tensor& v, const Tensor& g, int64_t dim)
      : dim_(at::maybe_wrap_dim(dim, v.dim(), /*wrap_scalar=*/false)), sizes_(v.dim(), 1) {
    check_same_device(kName, {&v, &g});
    check_dtype(kName, v.scalar_type(), kFloats);
    TORCH_CHECK(g.numel() == v.size(dim_), kName, ": expected a length for each slice along dimension ", dim,
                " of shape ", v.sizes(), ", but got lengths of shape ", g.sizes());
    sizes_[dim_] = g.numel();
  }

  DimMask others() const { return DimMask().set(dim_).flip(); }

  // `kernel` takes whole tensors, then tensors with an element for each direction.
  Tensor combine(const Elementwise& kernel, std::initializer_list<Tensor> whole,
                 std::initializer_list<Tensor> each) const {
    Tensor out = empty(whole.begin()->sizes(), whole.begin()->options());
    at::TensorIteratorConfig config;
    config.check_all_same_dtype(false).add_output(out);
    for (const Tensor& tensor : whole) config.add_const_input(tensor);
    for (const Tensor& tensor : each) config.add_owned_const_input(tensor.reshape(sizes_));
    at::TensorIterator iter = config.build();
    kernel(iter);
    return out;
  }

 private:
  int64_t dim_;
  at::DimVector sizes_;
};

Tensor empty_statistic(const Tensor& g) {
  return empty(g.sizes(), g.options().dtype(at::toOpMathType(g.scalar_type())));
}

std::tuple<Tensor, Tensor> weight_norm(const Tensor& v, const Tensor& g, int64_t dim) {
  static const Reduce measure("weight_norm_lengths", kernels::root_of_squares("x"));
  static const Elementwise scale(kName, "v * div(T(g), T(norm))", {.inputs = {"v", "g", "norm"}, .keep_dtypes = true});
  const Directions directions(v, g, dim);
  const Tensor norms = empty_statistic(g);
  measure({.inputs = v, .dims = directions.others(), .dtype = v.scalar_type(), .outputs = norms});
  return {directions.combine(scale, {v}, {g, norms}), norms};
}

std::tuple<Tensor, Tensor> weight_norm_backward(const Tensor& grad, const Tensor& v, const Tensor& g,
                                                const Tensor& norms, int64_t dim) {
  static const Reduce project("weight_norm_projections", fold("0", "grad * v", "a + b", "div(value, get(norm, 1))",
                                                              {.inputs = {"grad", "v"}, .parameters = {"norm"}}));
  static const Elementwise reject("weight_norm_backward", "div(T(g), T(norm)) * (grad - v * div(T(along), T(norm)))",
                                  {.inputs = {"v", "grad", "g", "norm", "along"}, .keep_dtypes = true});
  const Directions directions(v, g, dim);
  check_operand(kName, "a gradient", grad, v.sizes(), v.scalar_type());
  check_operand(kName, "norms", norms, g.sizes(), at::toOpMathType(g.scalar_type()));
  const Tensor along = empty_statistic(g);
  project({.inputs = {grad, v},
           .dims = directions.others(),
           .dtype = v.scalar_type(),
           .parameters = norms,
           .outputs = along});
  return {directions.combine(reject, {v, grad}, {g, norms, along}), along.to(g.scalar_type())};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_weight_norm_interface", weight_norm);
  m.impl("_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace torch_vk::ops
