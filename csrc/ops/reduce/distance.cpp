// Distances between all pairs of rows. Each direction is one reduction over views that repeat the rows.
#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/triu_indices.h>
#include <ATen/ops/zeros.h>

#include <cmath>

#include "backend/tensor.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/reduce/reduce.h"
#include "ops/support/shapes.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using enum kernels::Dtypes;
using kernels::DimMask;
using kernels::fold;
using kernels::Reduce;
using kernels::ReduceOptions;

// The expressions see the difference of two coordinates, `d`, and the order, `p`.
struct Metric {
  Metric(const std::string& name, const std::string& term, const std::string& combine, const std::string& result,
         const std::string& slope)
      : Metric(name, fold("0", term, combine, result), slope) {}

  Metric(const std::string& name, ReduceOptions total, const std::string& slope)
      : distance(name, with_difference(std::move(total), {"x", "y"})),
        gradient(name + "_backward", with_difference(fold("0", "d == 0 ? 0 : grad * (" + slope + ")", "a + b", "value"),
                                                     {"x", "y", "grad", "total"})) {}

  static ReduceOptions with_difference(ReduceOptions options, std::vector<std::string> inputs) {
    options.inputs = std::move(inputs);
    options.scalars = {"p"};
    options.step = "const T d = x - y;\n" + options.step;
    options.dtypes = kFloats;
    return options;
  }

  Reduce distance;
  Reduce gradient;
};

const Metric& metric(double p) {
  static const Metric zero("distance_0", "minimum(ceil(abs(d)), T(1))", "a + b", "value", "0");
  static const Metric one("distance_1", "abs(d)", "a + b", "value", "isnan(d) ? d : sgn(d)");
  static const Metric two("distance_2", kernels::root_of_squares("d"), "total == 0 ? 0 : d / total");
  static const Metric largest("distance_inf", "abs(d)", "maximum(a, b)", "value",
                              "narrow(Common, abs(d)) == total ? sgn(d) : 0");
  static const Metric any("distance_p", kernels::root_of_powers("d"),
                          "total == 0 ? 0 : sgn(d) * pow(div(abs(d), total), p - 1)");
  return p == 0 ? zero : p == 1 ? one : p == 2 ? two : std::isinf(p) ? largest : any;
}

// [batch..., rows of x, rows of y, columns]
at::DimVector pair_sizes(const Tensor& x, const Tensor& y, double p) {
  check_same_device("cdist", {&x, &y});
  TORCH_CHECK(x.dim() >= 2 && y.dim() >= 2, "cdist only supports at least 2D tensors, but got shapes ", x.sizes(),
              " and ", y.sizes());
  TORCH_CHECK(x.size(-1) == y.size(-1), "cdist: X1 and X2 must have the same number of columns. X1: ", x.size(-1),
              " X2: ", y.size(-1));
  TORCH_CHECK(x.is_floating_point() && x.dtype() == y.dtype(),
              "cdist only supports floating-point dtypes, the same for X1 and X2, but got ", x.scalar_type(), " and ",
              y.scalar_type());
  TORCH_CHECK(p >= 0, "cdist only supports non-negative p values, but got ", p);
  at::DimVector sizes = at::infer_size_dimvector(x.sizes().slice(0, x.dim() - 2), y.sizes().slice(0, y.dim() - 2));
  sizes.append({x.size(-2), y.size(-2), x.size(-1)});
  return sizes;
}

Tensor reduce_pairs(const Reduce& kernel, c10::IntArrayRef sizes, std::vector<Tensor> inputs, size_t dim, double p) {
  for (Tensor& input : inputs) input = input.expand(sizes);
  at::DimVector kept(sizes);
  kept.erase(kept.begin() + dim);
  Tensor out = empty(kept, inputs[0].options());
  kernel({.inputs = inputs, .dims = DimMask().set(dim), .dtype = out.scalar_type(), .outputs = out, .scalars = p});
  return out;
}

Tensor cdist(const Tensor& x, const Tensor& y, double p, std::optional<int64_t> compute_mode) {
  const int64_t mode = compute_mode.value_or(0);
  TORCH_CHECK(mode >= 0 && mode <= 2, "cdist: possible modes: 0, 1, 2, but was: ", mode);
  const at::DimVector sizes = pair_sizes(x, y, p);
  return reduce_pairs(metric(p).distance, sizes, {x.contiguous().unsqueeze(-2), y.contiguous().unsqueeze(-3)},
                      sizes.size() - 1, p);
}

Tensor cdist_backward(const Tensor& grad, const Tensor& x, const Tensor& y, double p, const Tensor& distances) {
  const at::DimVector sizes = pair_sizes(x, y, p);
  const c10::IntArrayRef pairs = c10::IntArrayRef(sizes).slice(0, sizes.size() - 1);
  check_same_device("cdist_backward", {&x, &grad, &distances});
  check_operand("cdist_backward", "a gradient", grad, pairs, x.scalar_type());
  check_operand("cdist_backward", "distances", distances, pairs, x.scalar_type());
  if (c10::multiply_integers(sizes) == 0) return at::zeros(x.sizes(), x.options());  // Unbroadcast, as on the CPU.
  return reduce_pairs(
      metric(p).gradient, sizes,
      {x.contiguous().unsqueeze(-2), y.contiguous().unsqueeze(-3), grad.unsqueeze(-1), distances.unsqueeze(-1)},
      sizes.size() - 2, p);
}

// A power of two that brings the largest magnitude of both to about 2^48, if it is less. The squares of far smaller
// elements then do not underflow, and no rounding changes.
Tensor magnification(const Tensor& x, const Tensor& y) {
  static const Reduce kernel("distance_scale", {.parameters = {"limit"},
                                                .state = {"T largest"},
                                                .identity = "0",
                                                .step = "s.largest = maximum(s.largest, abs(x));",
                                                .combine = "s.largest = maximum(s.largest, t.largest);",
                                                .finish = R"(int exponent;
                                           frexp(s.largest, exponent);
                                           const int shift = s.largest == 0 ? 126 : isfinite(s.largest) ? 48 - exponent : 0;
                                           put(result, min(times_power_of_two(T(1), clamp(shift, 0, 126)), get(limit, INFINITY)));)",
                                                .dtypes = kFloats});
  Tensor scale;
  for (const Tensor& rows : {x, y}) {
    const Tensor limit = std::exchange(scale, empty({}, x.options().dtype(at::toOpMathType(x.scalar_type()))));
    kernel(
        {.inputs = rows, .dims = DimMask().flip(), .dtype = rows.scalar_type(), .parameters = limit, .outputs = scale});
  }
  return scale;
}

// |x|^2 + |y|^2 - 2 x.y as one product, which `cdist` asks for when there are many rows. Half types are widened.
Tensor euclidean_distances(const Tensor& x, const Tensor& y) {
  static const kernels::Elementwise root("distance_root", "sqrt(maximum(square, T(0))) / scale",
                                         {.inputs = {"square", "scale"}, .keep_dtypes = true});
  pair_sizes(x, y, 2);
  const Tensor scale = magnification(x, y);
  const auto extended = [&](const Tensor& rows, bool left) {
    const Tensor scaled = rows.mul(scale.view({1, 1}));
    const Tensor squares = scaled.square().sum(-1, /*keepdim=*/true), ones = at::ones_like(squares);
    return left ? at::cat({scaled.mul_(-2), squares, ones}, -1) : at::cat({scaled, ones, squares}, -1);
  };
  const Tensor squares = extended(x, /*left=*/true).matmul(extended(y, /*left=*/false).mT());
  Tensor out = squares.dtype() == x.dtype() ? squares : empty(squares.sizes(), x.options());
  at::TensorIterator iter = at::TensorIteratorConfig()
                                .check_all_same_dtype(false)
                                .add_output(out)
                                .add_const_input(squares)
                                .add_const_input(scale)
                                .build();
  root(iter);
  return out;
}

// The row and column of each pair that `pdist` lists.
c10::List<std::optional<Tensor>> upper_triangle(const Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "pdist only supports 2D tensors, but got shape ", self.sizes());
  const Tensor places = at::triu_indices(self.size(0), self.size(0), 1, self.options().dtype(at::kLong));
  return {places[0], places[1]};
}

Tensor pdist(const Tensor& self, double p) {
  const auto pairs = upper_triangle(self);
  return cdist(self, self, p, std::nullopt).index(pairs);
}

Tensor pdist_backward(const Tensor& grad, const Tensor& self, double p, const Tensor& distances) {
  const auto pairs = upper_triangle(self);
  const auto symmetric = [&](const Tensor& values) {
    const Tensor upper = at::zeros({self.size(0), self.size(0)}, values.options()).index_put_(pairs, values);
    return upper.add(upper.t());
  };
  return cdist_backward(symmetric(grad), self, self, p, symmetric(distances));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_cdist_forward", cdist);
  m.impl("_cdist_backward", cdist_backward);
  m.impl("_euclidean_dist", euclidean_distances);
  m.impl("_pdist_forward", pdist);
  m.impl("_pdist_backward", pdist_backward);
}

}  // namespace torch_vk::ops
