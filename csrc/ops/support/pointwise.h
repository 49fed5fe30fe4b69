// Makes an elementwise operator one entry: ATen's `meta` class, the operator's name and a GLSL expression.
#pragma once

#include "kernels/elementwise/elementwise.h"
#include "ops/support/structured.h"

namespace torch_vk::ops {

// Makes a kernel that lives as long as the process, and that `find_pointwise` knows. Call it while registering.
const kernels::Elementwise& define_pointwise(const char* name, const char* code, kernels::ElementwiseOptions options);

// The kernel of an operator such as "add.Tensor", "lerp.Scalar" or "sqrt". Call it only once the library has loaded.
const kernels::Elementwise& find_pointwise(std::string_view name);

// Stand-ins for the `meta` classes of operators that ATen has not made structured.
struct UnaryMeta : at::TensorIteratorBase {
  void meta(const at::Tensor& self) { build_borrowing_unary_op(maybe_get_output(), self); }
};
struct BinaryMeta : at::TensorIteratorBase {
  void meta(const at::Tensor& a, const at::Tensor& b) { build_borrowing_binary_op(maybe_get_output(), a, b); }
};

namespace detail {

std::string out_name(std::string_view name);

// Runs a kernel on the operator's Scalar arguments, in order. A kernel without scalars finds them in the iterator.
struct RunPointwise {
  template <class... Arguments>
  void operator()(at::TensorIteratorBase& iter, const Arguments&... arguments) const {
    c10::SmallVector<c10::Scalar, 3> scalars;
    const auto collect = [&]<class Argument>(const Argument& argument) {
      if constexpr (std::is_same_v<Argument, c10::Scalar>) scalars.push_back(argument);
    };
    if (!kernel->options().scalars.empty()) (collect(arguments), ...);
    kernel->run(iter, scalars);
  }

  const kernels::Elementwise* kernel;
};

}  // namespace detail

// Like `structured`, but finds the name of the `out=` form itself.
template <class Meta, class Implement>
void pointwise(torch::Library& m, const char* name, Implement implement) {
  structured<Meta>(m, name, detail::out_name(name).c_str(), implement);
}

// Registers every form of the operator. `options.inputs` follow the order of the iterator that `Meta` builds.
template <class Meta>
void pointwise(torch::Library& m, const char* name, const char* code, kernels::ElementwiseOptions options) {
  pointwise<Meta>(m, name, detail::RunPointwise{&define_pointwise(name, code, std::move(options))});
}

// For an expression in `x`.
template <class Meta>
void unary(torch::Library& m, const char* name, const char* code, kernels::Dtypes dtypes, const char* library = "") {
  pointwise<Meta>(m, name, code, {.inputs = {"x"}, .dtypes = dtypes, .library = library});
}

// For an expression in `a` and `b`.
template <class Meta>
void binary(torch::Library& m, const char* name, const char* code, kernels::Dtypes dtypes, const char* library = "") {
  pointwise<Meta>(m, name, code, {.inputs = {"a", "b"}, .dtypes = dtypes, .library = library});
}

}  // namespace torch_vk::ops
