// Maxima and minima, and where they lie.
#include <ATen/native/ReduceOpsUtils.h>
#include <ATen/ops/_aminmax_native.h>
#include <ATen/ops/amax_meta.h>
#include <ATen/ops/amin_meta.h>
#include <ATen/ops/aminmax_meta.h>
#include <ATen/ops/argmax_meta.h>
#include <ATen/ops/argmin_meta.h>
#include <ATen/ops/max_meta.h>
#include <ATen/ops/min_meta.h>

#include "backend/tensor.h"
#include "kernels/reduce/reduce.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {
namespace {

using at::Tensor;
using at::native::make_dim_mask;
using enum kernels::Dtypes;
using kernels::DimMask;
using kernels::fold;
using kernels::Reduce;

// The kernels of one direction: `name` is "max" or "min", and `worst` the value that everything beats.
struct Extremum {
  Extremum(const std::string& name, const std::string& worst)
      : name(name),
        value("a" + name, fold(worst, "x", "wins_" + name + "(b, a) ? b : a", "value",
                               {.dtypes = kReals, .library = "lib/order.glsl"})),
        // Of equal values the first wins.
        place("arg" + name, {.outputs = {"values", "indices"},
                             .state = {"T value", "Offset index"},
                             .identity = worst + ", 0",
                             .step = "if (wins_" + name + "(x, s.value)) s = State(x, index);",
                             .combine = "if (t.index < s.index ? !wins_" + name + "(s.value, t.value) : wins_" + name +
                                        "(t.value, s.value)) s = t;",
                             .finish = "put(values, s.value); put(indices, s.index);",
                             .dtypes = kReals,
                             .indexed = true,
                             .library = "lib/order.glsl"}) {}

  std::string name;
  Reduce value;
  Reduce place;
};

const Extremum& maximum() {
  static const Extremum kernels("max", "LOWEST");
  return kernels;
}

const Extremum& minimum() {
  static const Extremum kernels("min", "HIGHEST");
  return kernels;
}

DimMask one_or_all(std::optional<int64_t> dim, const Tensor& self) {
  return dim ? make_dim_mask(*dim, self.dim()) : DimMask().flip();
}

template <auto extremum>
void values(const Tensor& self, c10::IntArrayRef dims, bool /*keepdim*/, const Tensor& out) {
  extremum().value(
      {.inputs = self, .dims = make_dim_mask(dims, self.dim()), .dtype = self.scalar_type(), .outputs = out});
}

template <auto extremum>
Tensor& overall_out(const Tensor& self, Tensor& out) {
  const std::string& name = extremum().name;
  check_same_device(name, {&self, &out});
  TORCH_CHECK(self.numel() > 0, name, "(): Expected reduction dim to be specified for input.numel() == 0. ",
              "Specify the reduction dim with the 'dim' argument.");
  TORCH_CHECK(c10::canCast(self.scalar_type(), out.scalar_type()), name, "(): result type ", self.scalar_type(),
              " can't be cast to the desired output type ", out.scalar_type());
  at::native::resize_output(out, {});
  values<extremum>(self, {}, false, out);
  return out;
}

template <auto extremum>
Tensor overall(const Tensor& self) {
  Tensor out = empty({}, self.options());
  return overall_out<extremum>(self, out);
}

template <auto extremum>
void indices(const Tensor& self, std::optional<int64_t> dim, bool /*keepdim*/, const Tensor& out) {
  extremum().place(
      {.inputs = self, .dims = one_or_all(dim, self), .dtype = self.scalar_type(), .outputs = {Tensor(), out}});
}

template <auto extremum>
constexpr auto values_and_indices = [](const auto& /*precomputed*/, const Tensor& self, int64_t dim, bool /*keepdim*/,
                                       const Tensor& values, const Tensor& indices) {
  extremum().place(
      {.inputs = self, .dims = one_or_all(dim, self), .dtype = self.scalar_type(), .outputs = {values, indices}});
};

void aminmax(const Tensor& self, std::optional<int64_t> dim, bool /*keepdim*/, const Tensor& min, const Tensor& max) {
  static const Reduce kernel("aminmax", {.outputs = {"lows", "highs"},
                                         .state = {"T low", "T high"},
                                         .identity = "HIGHEST, LOWEST",
                                         .step = "if (wins_min(x, s.low)) s.low = x;"
                                                 "if (wins_max(x, s.high)) s.high = x;",
                                         .combine = "if (wins_min(t.low, s.low)) s.low = t.low;"
                                                    "if (wins_max(t.high, s.high)) s.high = t.high;",
                                         .finish = "put(lows, s.low); put(highs, s.high);",
                                         .dtypes = kReals,
                                         .library = "lib/order.glsl"});
  kernel({.inputs = self, .dims = one_or_all(dim, self), .dtype = self.scalar_type(), .outputs = {min, max}});
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_amax>(m, "amax", "amax.out", values<maximum>);
  structured<at::meta::structured_amin>(m, "amin", "amin.out", values<minimum>);
  structured<at::meta::structured_argmax>(m, "argmax", "argmax.out", indices<maximum>);
  structured<at::meta::structured_argmin>(m, "argmin", "argmin.out", indices<minimum>);
  structured<at::meta::structured_max_dim, 2>(m, "max.dim", "max.dim_max", values_and_indices<maximum>);
  structured<at::meta::structured_min_dim, 2>(m, "min.dim", "min.dim_min", values_and_indices<minimum>);
  structured<at::meta::structured_aminmax, 2>(m, "aminmax", "aminmax.out", aminmax);
  m.impl("_aminmax", at::native::_aminmax_all);
  m.impl("_aminmax.dim", at::native::_aminmax);
  m.impl("max", overall<maximum>);
  m.impl("min", overall<minimum>);
  m.impl("max.unary_out", overall_out<maximum>);
  m.impl("min.unary_out", overall_out<minimum>);
}

}  // namespace torch_vk::ops
