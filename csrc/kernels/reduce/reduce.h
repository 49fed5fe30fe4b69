// Turns a few lines of GLSL into a reduction over any dimensions, for every dtype and layout.
#pragma once

#include <ATen/core/Tensor.h>

#include <bitset>
#include <optional>
#include <string>
#include <vector>

#include "kernels/launch/dtypes.h"
#include "kernels/launch/kernel.h"

namespace torch_vk::kernels {

// The dimensions to reduce, as `at::native::make_dim_mask` gives them.
using DimMask = std::bitset<64>;

// How many elements go into each result.
inline int64_t reduced_count(const at::Tensor& input, DimMask dims) {
  int64_t count = 1;
  for (int64_t dim = 0; dim < input.dim(); ++dim) count *= dims[dim] ? input.size(dim) : 1;
  return count;
}

// In the code, `T` is the value type of the call's dtype, `R` is the real floating type that goes with it, and
// lib/math.glsl is in scope. `s` is the `State` of one result, and `position` is where that lies in a contiguous
// output. States meet in no particular order.
struct ReduceOptions {
  // Names for the elements of the inputs, each converted to T.
  std::vector<std::string> inputs = {"x"};
  // Names for tensors with one element for each result, any of which may be undefined. The code reads either kind
  // with `get(name, fallback)`, which gives a T, and writes an output with `put(name, value)`.
  std::vector<std::string> parameters;
  std::vector<std::string> outputs = {"result"};
  // Names for numbers, each an R.
  std::vector<std::string> scalars;
  // Names for members of `args`, each a Divisor. With them, `get_at(name, index, fallback)` can read a parameter that
  // has another number of elements.
  std::vector<std::string> divisors;
  // The members of `State`, such as "T sum". Each is an `Offset`, or no wider than T.
  std::vector<std::string> state;

  std::string identity;  // The members' first values, separated by commas.
  std::string step;      // Statements that take the elements into `s`.
  std::string combine;   // Statements that take another state, `t`, into `s`.
  std::string finish;    // Statements that write the outputs.

  Dtypes dtypes = kAllDtypes;
  // `step` also sees `Offset index`, the element's position among those reduced, as if they were contiguous.
  // It rises from one step to the next.
  bool indexed = false;
  // One more file to include, for functions that most kernels do not need.
  std::string library;
};

// One call's operands, in the order of the options' names.
struct ReduceCall {
  // All of one shape. Memory is read in the order of the first.
  c10::ArrayRef<at::Tensor> inputs;
  DimMask dims;
  // Inputs are rounded to this dtype as they are read.
  c10::ScalarType dtype;
  // Any shape with one element for each result, any strides and any dtype.
  c10::ArrayRef<at::Tensor> parameters;
  c10::ArrayRef<at::Tensor> outputs;
  c10::ArrayRef<double> scalars;
  c10::IntArrayRef divisors;
};

class Reduce {
 public:
  Reduce(const std::string& name, ReduceOptions options);

  void operator()(const ReduceCall& call) const;

 private:
  void launch(const ReduceCall& call) const;

  ReduceOptions options_;
  Kernel kernel_;
  Kernel merge_;
};

// The options of a reduction whose state is one value, `s.value`. `element` is an expression of the inputs,
// `combine` one of two values `a` and `b`, and `result` one of the last `value`.
ReduceOptions fold(const std::string& identity, const std::string& element, const std::string& combine,
                   const std::string& result, ReduceOptions options = {});

// The options of a Euclidean norm of `element`, an expression of the inputs. Its squares do not underflow.
ReduceOptions root_of_squares(const std::string& element, ReduceOptions options = {});

// The same for the norm whose order is the scalar `p`. Its powers reach as far down as denormal numbers would.
ReduceOptions root_of_powers(const std::string& element, ReduceOptions options = {});

// Sums `input` over `dims`, or over all if there are none. `out` has one element for each sum, and any shape and dtype.
// Elements are first rounded to `dtype` if there is one, and otherwise lose no precision.
void sum(const at::Tensor& out, const at::Tensor& input, c10::IntArrayRef dims,
         std::optional<c10::ScalarType> dtype = std::nullopt);
}  // namespace torch_vk::kernels
